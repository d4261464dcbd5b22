#include "opexpand/toolkit/consultation.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "opexpand/formats/chain_folder.h"
#include "opexpand/formats/file.h"
#include "opexpand/toolkit/comparison.h"

namespace opexpand::inline internal {
namespace fs = std::filesystem;

Consultation::Consultation(const Toolkit& toolkit, const CheckRequest& request)
    : toolkit_(toolkit), request_(request), wishes_(request.backend.value()), backend_(wishes_) {}

void Consultation::AskOn(std::vector<Sample> samples) { samples_ = WithSamples(samples_, std::move(samples)); }

void Consultation::Protect(InputFiles& files, const Target& target) const {
  if (HasExtension(wishes_.name, ".py")) files.Add(wishes_.name, "the adapter");
  files.Add(request_.backend_samples);
  if (!wishes_.save_failure.empty()) {
    for (const char* name : {"model.onnx", "test_data_set_0/input_0.pb"}) {
      files.Protect(fs::path(wishes_.save_failure) / name);
    }
  }
  if (std::error_code error;
      fs::exists(wishes_.save_compiled, error) && !fs::is_directory(wishes_.save_compiled, error)) {
    ThrowInvalid("--save-compiled names a folder, which {} is not", wishes_.save_compiled);
  }
  if (wishes_.learn.empty()) return;
  if (!HasExtension(wishes_.learn, ".toml")) {
    ThrowInvalid("--learn takes a name that ends in .toml, not '{}'", wishes_.learn);
  }
  WithContext([] { return "--learn"; }, [&] { files.Protect(wishes_.learn); });
  if (target.files().empty() && std::ranges::count(Target::BuiltinNames(), target.name()) == 0) {
    ThrowInvalid("--learn: a file can't extend target {}, which a plugin has added", target.name());
  }
}

Fitted Consultation::Fit(const Subject& original, const PreparedModel& prepared, const Target& target,
                         const RewriteOptions& options) {
  RequireFixedInputs(prepared.model.graph, target);
  if (request_.observer.progress) request_.observer.progress("Running the original", 0, 0);
  VerifyOptions comparison = MakeVerifyOptions(samples_, prepared.model);
  comparison.frozen_inputs = prepared.frozen_inputs;
  OrtHost host(comparison.ort_library, comparison.ort_op_libraries);
  const Context context = toolkit_.context();
  const Subject reference = {prepared.cut_original ? *prepared.cut_original : original.model,
                             prepared.cut_original || IsChainFolder(original.path) ? "" : original.path};
  return Search(reference, prepared.model, comparison, {context, toolkit_.kernels(), host}, target, options);
}

Split Consultation::FitParts(const Model& model, const Target& target, const RewriteOptions& options,
                             const Labels& for_cpu, std::vector<BackendReport>& answers) {
  std::map<size_t, BackendReport> latest;
  Split split = SplitModel(model, target, toolkit_.context(), options, for_cpu,
                           [&](const Model& whole, const Chain& chain, size_t index) {
                             Fitted fitted = FitPart(whole, chain, index, target, options);
                             const BackendReport& report = latest[index] = std::move(fitted.report);
                             return FittedPart{std::move(fitted.rewritten),
                                               report.accepted() ? std::nullopt : std::optional(report.smallest_fault),
                                               std::move(fitted.failing_sources)};
                           });
  for (size_t index = 0; index < split.chain.parts.size(); ++index) {
    if (split.chain.parts[index].on_target) answers.push_back(latest.at(index));
  }
  return split;
}

Fitted Consultation::FitPart(const Model& whole, const Chain& chain, size_t index, const Target& target,
                             const RewriteOptions& options) {
  VerifyOptions comparison = MakeVerifyOptions(samples_, whole);
  OrtHost host(comparison.ort_library, comparison.ort_op_libraries);
  const Context context = toolkit_.context();
  const Runtimes runtimes = {context, toolkit_.kernels(), host};
  std::vector<Sample> samples = std::exchange(comparison.samples, {});
  if (index > 0 && samples.empty()) samples.emplace_back("a seeded sample");
  for (const Sample& sample : samples) {
    Feeds values = SeededSample(whole, 0, {}, InputsFor(whole.graph, sample.inputs)).inputs;
    bool ran = true;
    for (size_t earlier = 0; ran && earlier < index; ++earlier) {
      const Model& part = chain.parts[earlier].model;
      Attempt attempt = OnEither(part, runtimes)(InputsFor(part.graph, values));
      for (auto& [name, tensor] : attempt.outputs) values[name] = std::move(tensor);
      ran = !attempt.refusal;
    }
    if (ran) comparison.samples.push_back({sample.label, InputsFor(chain.parts[index].model.graph, values)});
  }
  return Search({chain.parts[index].model}, chain.parts[index].model, comparison, runtimes, target, options);
}

Fitted Consultation::Search(const Subject& original, const Model& prepared, const VerifyOptions& comparison,
                            const Runtimes& runtimes, const Target& target, RewriteOptions options) {
  const Samples samples = ChooseSamples(original, prepared, comparison, backend_, runtimes);
  options.partial = true;
  options.lowering.trace = nullptr;
  options.lowering.progress = nullptr;
  options.after_pass = nullptr;
  const Drafter draft = [&](const Target& amended) {
    if (options.opset > amended.opset_ceiling() && options.opset <= target.opset_ceiling()) {
      ThrowUnsupported("backend {} reads no opset above {}", backend_.name(), amended.opset_ceiling());
    }
    return toolkit_.Rewrite(prepared, amended, options);
  };
  return FitToBackend(draft, target, samples, backend_, wishes_, runtimes,
                      {request_.observer.progress, request_.observer.trace});
}

std::string Consultation::TargetFile(const Lessons& lessons, const Target& start) const {
  const fs::path folder = fs::absolute(wishes_.learn).parent_path();
  return lessons.TargetFile(start.files().empty() ? start.name() : fs::proximate(start.files().back(), folder).string(),
                            backend_.name());
}

}  // namespace opexpand::inline internal
