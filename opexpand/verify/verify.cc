#include "opexpand/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <utility>

#include "opexpand/formats/model_file.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/ir/error.h"
#include "opexpand/verify/ort_host.h"
#include "opexpand/verify/divergence.h"
#include "opexpand/verify/ort_session.h"
#include "opexpand/formats/runtime_model.h"

namespace opexpand {
namespace {

// Gives a loaded model's outputs by name.
using RunFunction = std::function<Feeds(const Feeds& inputs)>;

// One way of running a model. It loads the model on first use, and remembers a refusal to.
class Runner {
 public:
  using Load = std::function<RunFunction(const Strings& exposed)>;

  Runner(std::string name, Load load) : name_(std::move(name)), load_(std::move(load)) {}

  const std::string& name() const { return name_; }
  Feeds Run(const Feeds& inputs) {
    if (!run_) {
      try {
        run_ = load_({});
      } catch (const Error& refusal) {
        run_ = [refusal](const Feeds&) -> Feeds { throw Error(refusal); };
      }
    }
    return run_(inputs);
  }
  Feeds RunExposing(const Strings& values, const Feeds& inputs) const { return load_(values)(inputs); }

 private:
  std::string name_;
  Load load_;
  RunFunction run_;
};

Feeds Named(const Strings& names, std::vector<Tensor> tensors) {
  Feeds named;
  for (size_t i = 0; i < names.size(); ++i) {
    if (tensors[i]) named[names[i]] = std::move(tensors[i]);
  }
  return named;
}

Strings OutputNames(const Graph& graph) {
  Strings names;
  for (const GraphOutput& output : graph.outputs) names.push_back(output.name);
  return names;
}

Runner OnOrt(std::string name, const std::string& path, OrtHost& host) {
  return {std::move(name), [=, &host](const Strings& exposed) -> RunFunction {
            onnx::ModelProto proto;
            SkimModelFile(path, proto);
            Expose(exposed, *proto.mutable_graph());
            const auto model = std::make_shared<HostedModel>(host, proto.SerializeAsString());
            return [=](const Feeds& inputs) {
              Attempt attempt = model->Run(inputs);
              if (attempt.refusal) throw Error(*attempt.refusal);
              return attempt.outputs;
            };
          }};
}

std::vector<Attempt> TryEach(size_t count, const std::function<Feeds(size_t)>& run, bool /*isolated*/) {
  std::vector<Attempt> attempts;
  for (size_t i = 0; i < count; ++i) attempts.push_back(Try([&] { return run(i); }));
  return attempts;
}

Runner OnExecutor(const Model& model, const Context& context, const KernelRegistry& kernels, bool fuse) {
  return {fuse ? "executor" : "executor, unfused", [&, fuse](const Strings& exposed) -> RunFunction {
            Model open = model;
            Expose(open.graph, exposed);
            const auto executor = std::make_shared<Executor>(open, context, kernels, ExecutorOptions{.fuse = fuse});
            return [executor, names = OutputNames(open.graph)](const Feeds& inputs) {
              return Named(names, executor->Run(inputs));
            };
          }};
}

using InputsByName = std::map<std::string_view, const GraphInput*>;

InputsByName InputsOf(const Graph& graph) {
  InputsByName inputs;
  for (const GraphInput& input : graph.inputs) inputs[graph.value(input.value).name] = &input;
  return inputs;
}

void CheckCorrespondence(const Graph& original, const Graph& rewritten, const Feeds& frozen) {
  const InputsByName taken = InputsOf(rewritten);
  for (const auto& [name, input] : InputsOf(original)) {
    if (!input->default_value && !frozen.contains(name) && !taken.contains(name)) {
      ThrowInvalid(
          "the original takes input '{}', but the rewritten model does not; a frozen or cut input needs rewrite "
          "--verify",
          name);
    }
  }
  std::set<std::string_view> wanted;
  for (const GraphOutput& output : original.outputs) wanted.insert(output.name);
  std::set<std::string_view> missing = wanted;
  for (const GraphOutput& output : rewritten.outputs) {
    if (!wanted.contains(output.name)) {
      ThrowInvalid("the rewritten model has output '{}', but the original has: {}", output.name,
                   Join(OutputNames(original)));
    }
    missing.erase(output.name);
  }
  if (!missing.empty())
    ThrowInvalid("the original has output '{}', but the rewritten model does not", *missing.begin());
}

// The original, taking inputs of the rewritten model's types, which may be narrower in dtype, shape and bounds.
Model WithInputsOf(Model original, const Model& rewritten) {
  for (const auto& [name, bounds] : rewritten.bounds) original.bounds[name] = bounds;
  const InputsByName twins = InputsOf(original.graph);
  for (const GraphInput& input : rewritten.graph.inputs) {
    const GraphValue& value = rewritten.graph.value(input.value);
    if (const auto twin = twins.find(value.name); twin != twins.end()) {
      original.graph.value(twin->second->value).abstract = value.abstract;
    } else if (!input.default_value) {
      ThrowInvalid("the rewritten model takes input '{}', but the original does not", value.name);
    }
  }
  return original;
}

// Of two dtypes that results pass through, the one that keeps less of them. Quantisation counts as int8.
DType Coarser(DType a, DType b) {
  for (const DType dtype : {DType::kInt8, DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (a == dtype || b == dtype) return dtype;
  }
  return DType::kFloat64;
}

// The coarsest type that the graph rounds computed floats to. Weights don't count: both models have the same.
DType Precision(const Graph& graph) {
  DType precision = DType::kFloat64;
  const auto passes = [&](DType dtype) { precision = IsFloat(dtype) ? Coarser(precision, dtype) : precision; };
  for (const GraphInput& input : graph.inputs) passes(graph.value(input.value).abstract.dtype);
  for (const Node& node : graph.nodes()) {
    if (node.inputs.empty() || node.inputs[0] == kNoValue || graph.value(node.inputs[0]).abstract.constant) continue;
    if (node.op.Is(OpTrait::kCasts)) passes(node.op.DTypeAttr("to"));
    if (node.op.Is(OpTrait::kRoundsToGrid)) precision = DType::kInt8;
  }
  return precision;
}

bool IsAllNaN(const Tensor& tensor) {
  return IsFloat(tensor.dtype()) && tensor.element_count() > 0 &&
         std::ranges::all_of(tensor.ToDoubles(), [](double element) { return std::isnan(element); });
}

bool MayBeRandom(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op.effect() != Effect::kPure; });
}

template <class Checks, class VerdictOf>
Verdict Combined(const Checks& checks, VerdictOf verdict_of) {
  for (const Verdict verdict : {Verdict::kFailed, Verdict::kPassed}) {
    if (std::ranges::find(checks, verdict, verdict_of) != checks.end()) return verdict;
  }
  return Verdict::kNotVerified;
}

class Verifier {
 public:
  Verifier(const Subject& original, const Subject& rewritten, const Context& context, const KernelRegistry& kernels,
           const VerifyOptions& options)
      : original_(original.model.graph),
        rewritten_(rewritten.model.graph),
        options_(options),
        host_(options.ort_library, options.ort_op_libraries, options.isolate_ort),
        precision_(Precision(original_)),
        reference_(
            OnOrt("the original on ONNX Runtime " + host_.version(), original.path, host_)),
        original_on_executor_(OnExecutor(original.model, context, kernels, false)),
        on_ort_(OnOrt("ONNX Runtime", rewritten.path, host_)),
        fused_(OnExecutor(rewritten.model, context, kernels, true)),
        unfused_(OnExecutor(rewritten.model, context, kernels, false)) {}

  // ONNX Runtime does all its work first, so that the executor has started no threads when a process is forked for it.
  Verification Check(const std::vector<Sample>& samples) {
    const auto run_original = [&](size_t i) {
      return samples[i].expected.empty() ? RunReference(samples[i].inputs) : Feeds();
    };
    const std::vector<Attempt> references = TryEach(samples.size(), run_original, options_.isolate_ort);
    const auto run_rewritten = [&](size_t i) {
      return references[i].refusal ? Feeds() : on_ort_.Run(InputsFor(rewritten_, samples[i].inputs));
    };
    const std::vector<Attempt> results = TryEach(samples.size(), run_rewritten, options_.isolate_ort);
    Verification verification;
    for (size_t i = 0; i < samples.size(); ++i)
      verification.samples.push_back(CheckSample(samples[i], references[i], results[i]));
    return verification;
  }

 private:
  SampleCheck CheckSample(const Sample& sample, const Attempt& reference, const Attempt& result_on_ort) {
    const bool given = !sample.expected.empty();
    SampleCheck check = {.label = sample.label, .reference = given ? "the given outputs" : reference_.name()};
    if (reference.refusal) {
      check.refusal = reference.refusal->what() + (std::string_view(reference.refusal->what()).starts_with("it crashed") ? CauseOfCrash(sample.inputs) : "");
      return check;
    }
    for (Runner* runner : {&on_ort_, &fused_, &unfused_}) {
      const auto run_it = [&] { return runner->Run(InputsFor(rewritten_, sample.inputs)); };
      RunCheck& run = check.runs.emplace_back(CheckRun(runner->name(), runner == &on_ort_ ? result_on_ort : Try(run_it),
                                                       given ? sample.expected : reference.outputs));
      const auto differing = std::ranges::find_if(run.outputs, [](const auto& o) { return !o.comparison.matches(); });
      if (differing != run.outputs.end() && !std::exchange(divergence_sought_, true)) {
        run.divergence = FindDivergence(*runner, sample.inputs, *differing);
      }
    }
    return check;
  }

  // The executor names the node, where the fault is in the data.
  std::string CauseOfCrash(const Feeds& inputs) {
    const Attempt attempt = Try([&] { return original_on_executor_.Run(InputsFor(original_, inputs)); });
    return attempt.refusal ? Format("; the executor says: {}", attempt.refusal->what()) : "";
  }

  Feeds InputsFor(const Graph& graph, Feeds inputs) const {
    inputs.insert(options_.frozen_inputs.begin(), options_.frozen_inputs.end());
    Feeds taken;
    for (const GraphInput& input : graph.inputs) {
      const GraphValue& value = graph.value(input.value);
      if (const auto given = inputs.find(value.name); given != inputs.end()) {
        taken[value.name] = Converted(given->second, value.abstract.dtype);
      }
    }
    return taken;
  }

  Feeds RunReference(const Feeds& sample) {
    const Feeds inputs = InputsFor(original_, sample);
    Feeds outputs = reference_.Run(inputs);
    for (const GraphOutput& output : original_.outputs) {
      if (!outputs.contains(output.name)) ThrowUnsupported("output '{}' is not a tensor of numbers", output.name);
    }
    if (std::ranges::all_of(outputs, [](const auto& output) { return IsAllNaN(output.second); })) {
      ThrowUnsupported("the original gives nothing but NaN on these inputs, which would prove nothing");
    }
    if (MayBeRandom(original_) && reference_.Run(inputs) != outputs) {
      ThrowUnsupported("the model is random: two runs on the same inputs differ");
    }
    return outputs;
  }

  // `converted`: the value may have another dtype than the reference, as after a conversion of the model's types.
  OutputCheck CheckValue(const std::string& name, const Tensor& actual, const Tensor& expected, bool converted) const {
    const DType precision = Coarser(precision_, Coarser(IsFloat(actual.dtype()) ? actual.dtype() : precision_,
                                                        IsFloat(expected.dtype()) ? expected.dtype() : precision_));
    Tolerance tolerance = DefaultTolerance(precision, expected);
    if (IsFloat(expected.dtype())) {
      tolerance = {options_.rtol.value_or(tolerance.rtol), options_.atol.value_or(tolerance.atol)};
    }
    converted = converted && IsFloat(actual.dtype()) == IsFloat(expected.dtype());
    return {name, tolerance, Compare(converted ? Converted(actual, expected.dtype()) : actual, expected, tolerance)};
  }

  RunCheck CheckRun(const std::string& runner, Attempt result, const Feeds& expected) const {
    RunCheck run = {.runner = runner, .verdict = Verdict::kPassed};
    if (result.refusal) {
      // A runner may lack an op or a kernel. Any other refusal, of inputs that have an answer, is the model's fault.
      run.verdict = result.refusal->kind() == ErrorKind::kUnsupported ? Verdict::kNotVerified : Verdict::kFailed;
      run.refusal = result.refusal->what();
      return run;
    }
    for (const GraphOutput& output : rewritten_.outputs) {
      if (!expected.contains(output.name)) continue;
      const Tensor& tensor = result.outputs[output.name];
      run.outputs.push_back(
          CheckValue(output.name, tensor, expected.at(output.name), tensor.dtype() == output.declared.dtype));
      if (!run.outputs.back().comparison.matches()) run.verdict = Verdict::kFailed;
    }
    return run;
  }

  std::optional<Divergence> FindDivergence(const Runner& runner, const Feeds& inputs, const OutputCheck& output) const {
    const Strings shared = SharedValues(original_, rewritten_, output.name);
    // Nothing if the run fails: without the inner values, only the output is known.
    const auto inner_values = [&](const Runner& exposing, const Graph& graph) {
      const bool isolated = options_.isolate_ort && (&exposing == &reference_ || &exposing == &on_ort_);
      return TryEach(
                 1, [&](size_t) { return exposing.RunExposing(shared, InputsFor(graph, inputs)); }, isolated)[0]
          .outputs;
    };
    const Feeds expected = inner_values(reference_, original_);
    const Feeds actual = inner_values(runner, rewritten_);
    for (const std::string& name : shared) {
      if (!expected.contains(name) || !actual.contains(name)) continue;
      const Comparison comparison = CheckValue(name, actual.at(name), expected.at(name), true).comparison;
      if (!comparison.matches()) return Blame(rewritten_, name, comparison.mismatch);
    }
    if (shared != Strings{output.name}) return std::nullopt;
    return Blame(rewritten_, output.name, output.comparison.mismatch);
  }

  const Graph& original_;
  const Graph& rewritten_;
  const VerifyOptions& options_;
  OrtHost host_;
  DType precision_;
  Runner reference_;
  Runner original_on_executor_;
  Runner on_ort_;
  Runner fused_;
  Runner unfused_;
  bool divergence_sought_ = false;
};

// A subject that has a file.
class OnDisk {
 public:
  OnDisk(const Subject& subject, const OpRegistry& ops) : given_(subject) {
    if (!subject.path.empty()) return;
    given_.path = folder_.emplace().File("model.onnx");
    WriteModel(subject.model, given_.path);
    read_back_ = ReadModel(given_.path, ops);
  }

  Subject subject() const { return {read_back_ ? *read_back_ : given_.model, given_.path}; }

 private:
  Subject given_;
  std::optional<TemporaryFolder> folder_;
  std::optional<Model> read_back_;
};

}  // namespace

Verdict SampleCheck::verdict() const { return Combined(runs, &RunCheck::verdict); }

Verdict Verification::verdict() const { return Combined(samples, &SampleCheck::verdict); }

Verification Verify(const Subject& original, const Subject& rewritten, const Context& context,
                    const KernelRegistry& kernels, const VerifyOptions& options) {
  CheckCorrespondence(original.model.graph, rewritten.model.graph, options.frozen_inputs);
  std::vector<Sample> samples = options.samples;
  // A rewrite may hide which input indexes which table, so the original's nodes say what is valid.
  const Model input_source = WithInputsOf(original.model, rewritten.model);
  try {
    for (int index = 0; options.samples.empty() && index < kSeededSamples; ++index) {
      samples.push_back(SeededSample(input_source, index, options.sizes, options.frozen_inputs));
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    return {{{.label = "seeded inputs", .refusal = error.what()}}};
  }
  const OnDisk original_file(original, context.ops);
  const OnDisk rewritten_file(rewritten, context.ops);
  Verifier verifier(original_file.subject(), rewritten_file.subject(), context, kernels, options);
  return verifier.Check(samples);
}

}  // namespace opexpand
