#include "opexpand/decoders/generation_check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "opexpand/decoders/folder.h"
#include "opexpand/decoders/host.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/runtime_model.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/measure/nearness.h"

namespace opexpand::decoders {
namespace {

// A runtime that may round more does so differently for each shape.
void TakeLatitudeAway(onnx::GraphProto& graph, const OpRegistry& ops) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const std::shared_ptr<const OpSignature> op = ops.Find(OpName(node.domain(), node.op_type()));
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) TakeLatitudeAway(*attribute.mutable_g(), ops);
      if (op && op->traits.latitude && op->traits.latitude->first == attribute.name()) {
        attribute.set_i(op->traits.latitude->second);
      }
    }
  }
}

Runner OnOrt(const std::string& path, OrtHost& host, const OpRegistry& ops) {
  onnx::ModelProto proto;
  SkimModelFile(path, proto);
  TakeLatitudeAway(*proto.mutable_graph(), ops);
  return [hosted = std::make_shared<HostedModel>(host, proto.SerializeAsString())](const Feeds& inputs) {
    return hosted->Run(inputs);
  };
}

// The coarsest float type that either graph computes in.
DType PrecisionOf(const FixedDecoder& decoder) {
  DType precision = DType::kFloat32;
  for (const Graph* graph : {&decoder.prefill.graph, &decoder.decode.graph}) {
    for (const GraphValue& value : graph->values()) {
      if (value.producer == kNoNode || precision == DType::kBFloat16) continue;
      if (IsHalf(value.abstract.dtype)) precision = value.abstract.dtype;
    }
  }
  return precision;
}

class GenerationChecker {
 public:
  GenerationChecker(const Subject& original, const Anatomy& anatomy, const FixedDecoder& decoder,
                    const GenerationOptions& options, const Context& context, const KernelRegistry& kernels)
      : source_(original.model.graph),
        anatomy_(anatomy),
        decoder_(decoder),
        options_(options.verify),
        min_snr_db_(options.min_snr_db),
        context_(context),
        kernels_(kernels),
        precision_(PrecisionOf(decoder)),
        host_(options_.ort_library, options_.ort_op_libraries) {
    const std::string path = original.path.empty() ? folder_.File("original.onnx") : original.path;
    if (original.path.empty()) WriteModel(original.model, path);
    FileBatch::Write([&](FileBatch& files) { AddDecoder(decoder.prefill, decoder.decode, "", folder_.path(), files); });
    original_ = OnOrt(path, host_, context.ops);
    prefill_ = OnOrt(folder_.File(kPrefillFile), host_, context.ops);
    decode_ = OnOrt(folder_.File(kDecodeFile), host_, context.ops);
  }

  SampleCheck Check(const Prompt& prompt) {
    SampleCheck check = {prompt.label, "the original on ONNX Runtime " + host_.version()};
    check.runs.push_back(Generate(prompt, "ONNX Runtime", prefill_, decode_, check.refusal));
    if (check.refusal.empty() && !check.runs[0].refusal.empty()) {
      check.runs.push_back(Generate(prompt, "opexpand's executor",
                                    OnStrictExecutor(decoder_.prefill, context_, kernels_),
                                    OnStrictExecutor(decoder_.decode, context_, kernels_), check.refusal));
    }
    if (!check.refusal.empty()) check.runs.clear();
    return check;
  }

  double least_snr_db() const {
    double least = kMostDecibels;
    for (const auto& [name, nearness] : nearness_) least = std::min(least, nearness.snr_db());
    return least;
  }

 private:
  RunCheck Generate(const Prompt& prompt, std::string runner, const Runner& prefill, const Runner& decode,
                    std::string& original_refusal) {
    RunCheck run = {std::move(runner)};
    nearness_.clear();
    FixedHost fixed(decoder_, prompt.given, std::nan(""));
    GrowingHost growing(decoder_, anatomy_, prompt.given);
    const int64_t total = prompt.tokens.sizes()[1];
    while (fixed.filled() < total) {
      const int64_t at = fixed.filled();
      if (options_.progress) options_.progress("Generating", at, total);
      const auto [prefills, count] = fixed.PlanFor(std::max<int64_t>(prompt.at_once - at, 1));
      const Tensor tokens = Rows(prompt.tokens, 1, at, count);
      Feeds inputs = growing.Inputs(tokens);
      inputs.insert(options_.frozen_inputs.begin(), options_.frozen_inputs.end());
      const Attempt expected = original_(InputsFor(source_, inputs));
      if (expected.refusal) {
        original_refusal = Format("at token {}: {}", at, expected.refusal->what());
        return run;
      }
      const Attempt actual = (prefills ? prefill : decode)(fixed.Inputs(prefills, tokens));
      const std::string place = Format("{} at token {}", prefills ? kPrefillFile : kDecodeFile, at);
      if (actual.refusal) {
        run.refusal = Format("{}: {}", place, actual.refusal->what());
        return run;
      }
      growing.Advance(expected.outputs, count);
      for (const auto& [name, result] : fixed.Advance(actual.outputs, count)) {
        const Tensor& reference = expected.outputs.at(name);
        if (min_snr_db_ && result.sizes() == reference.sizes()) {
          nearness_[name].Add(result, reference);
        } else if (!Record(name, result, reference, place, run)) {
          run.verdict = Verdict::kFailed;
        }
      }
      if (run.verdict == Verdict::kFailed) return run;
    }
    run.verdict = run.outputs.empty() && nearness_.empty() ? Verdict::kNotVerified : Verdict::kPassed;
    for (const auto& [name, nearness] : nearness_) {
      if (nearness.snr_db() >= min_snr_db_) continue;
      run.verdict = Verdict::kFailed;
      run.outputs.push_back(
          {name, {}, {Format("the signal-to-noise ratio is {:.1f} dB", nearness.snr_db()), 0, nearness.cosine()}});
    }
    return run;
  }

  // Keeps the worst step of each result, and returns whether this one matches.
  bool Record(const std::string& name, const Tensor& actual, const Tensor& expected, const std::string& place,
              RunCheck& run) const {
    // A step has the rounding errors of all layers, and of all earlier steps in its cache.
    constexpr double kInherited = 10;
    Tolerance tolerance = DefaultTolerance(precision_, expected);
    tolerance = {options_.rtol.value_or(tolerance.rtol), options_.atol.value_or(kInherited * tolerance.atol)};
    Comparison comparison = Compare(Converted(actual, expected.dtype()), expected, tolerance);
    const bool matches = comparison.matches();
    if (!matches) comparison.mismatch = Format("from {}, {}", place, comparison.mismatch);
    const auto worst = std::ranges::find(run.outputs, name, &OutputCheck::name);
    if (worst == run.outputs.end()) {
      run.outputs.push_back({name, tolerance, comparison});
    } else if (!matches || comparison.largest_error > worst->comparison.largest_error) {
      *worst = {name, tolerance, comparison};
    }
    return matches;
  }

  const Graph& source_;
  const Anatomy& anatomy_;
  const FixedDecoder& decoder_;
  const VerifyOptions& options_;
  std::optional<double> min_snr_db_;
  std::map<std::string, Nearness> nearness_;  // Of each result, in the latest run.
  const Context& context_;
  const KernelRegistry& kernels_;
  DType precision_;
  TemporaryFolder folder_;
  OrtHost host_;
  Runner original_;
  Runner prefill_;
  Runner decode_;
};

}  // namespace

std::vector<Prompt> PromptsToVerifyOn(const FixedDecoder& decoder) {
  // Chunks fill a long cache much faster than single tokens.
  constexpr int64_t kLeastGenerated = 16;
  constexpr int64_t kAfterOneToken = 3;
  const auto& [length, chunk] = std::tie(decoder.interface.length, decoder.interface.chunk);
  const int64_t whole_chunks =
      decoder.interface.prefills_once ? 0 : std::max<int64_t>((length - kLeastGenerated) / chunk - 1, 0);
  const int64_t at_once = whole_chunks * chunk + std::max(chunk - 1, int64_t{1});
  return {SeededPrompt(decoder, at_once, length), SeededPrompt(decoder, 1, std::min(1 + kAfterOneToken, length))};
}

void AddGenerations(const Subject& original, const Anatomy& anatomy, const FixedDecoder& decoder,
                    const std::vector<Prompt>& prompts, const GenerationOptions& options, const Context& context,
                    const KernelRegistry& kernels, Verification& verification) {
  GenerationChecker checker(original, anatomy, decoder, options, context, kernels);
  for (const Prompt& prompt : prompts) {
    const Verdict verdict = verification.samples.emplace_back(checker.Check(prompt)).verdict();
    // The other samples compare each graph only with what it was before it was fitted to the target.
    if (verdict == Verdict::kNotVerified) verification.gaps.push_back("generating from " + prompt.label);
    if (verdict != Verdict::kPassed) continue;
    verification.notes.push_back(Format("Generating from {} gives the original's results{}.", prompt.label,
                                        options.min_snr_db ? Format(", at {:.1f} dB", checker.least_snr_db()) : ""));
  }
}

}  // namespace opexpand::decoders
