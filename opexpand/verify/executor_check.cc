#include "opexpand/verify/executor_check.h"

#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/walk.h"
#include "opexpand/measure/differences.h"
#include "opexpand/measure/runner.h"
#include "opexpand/verify/interface_check.h"
#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {
namespace {

// The coarsest type that the graph rounds computed floats to. Quantisation counts as int8.
DType Precision(const Graph& graph) {
  DType precision = DType::kFloat64;
  bool quantises = false;
  for (const GraphInput& input : graph.inputs) precision = Coarser(precision, graph.value(input.value).abstract.dtype);
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    if (node.inputs.empty() || node.inputs[0] == kNoValue || owner.value(node.inputs[0]).abstract.constant) return;
    if (node.op.Is(OpTrait::kCasts)) precision = Coarser(precision, node.op.DTypeAttr("to"));
    const auto& latitude = node.op.traits().latitude;
    const bool may_round = latitude && node.op.IntOr(latitude->first, 0) > latitude->second;
    quantises |= node.op.Is(OpTrait::kRoundsToGrid) || may_round;
  });
  return quantises ? DType::kInt8 : precision;
}

bool Overflows(const Feeds& actual, const Feeds& expected) {
  for (const auto& [name, tensor] : expected) {
    if (!IsFloat(tensor.dtype()) || !actual.contains(name) || actual.at(name).sizes() != tensor.sizes()) continue;
    const Tensor& got = actual.at(name);
    for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
      if (std::abs(tensor.DoubleAt(i)) <= LargestValue(got.dtype()) && !std::isfinite(got.DoubleAt(i))) return true;
    }
  }
  return false;
}

}  // namespace

bool HasHalves(const Graph& graph) {
  const auto is_half = [](const GraphValue& value) {
    return IsHalf(value.abstract.dtype) || (value.declared && IsHalf(value.declared->dtype));
  };
  return std::ranges::any_of(graph.values(), is_half) || IsHalf(Precision(graph));
}

RunCheck CheckByMagnitude(std::string runner, const Attempt& result, const Feeds& expected, const Graph& original,
                          const Graph& rewritten, const VerifyOptions& options) {
  RunCheck run = {.runner = std::move(runner), .verdict = Verdict::kPassed};
  if (result.refusal) {
    // A runner may lack an op or a kernel. Any other refusal, of inputs that have an answer, is the model's fault.
    run.verdict = result.refusal->kind() == ErrorKind::kUnsupported ? Verdict::kNotVerified : Verdict::kFailed;
    run.refusal = result.refusal->what();
    return run;
  }
  const DType inner = Precision(original);
  for (const GraphOutput& output : rewritten.outputs) {
    if (!expected.contains(output.name)) continue;
    const Tensor& wanted = expected.at(output.name);
    const Tensor actual = result.outputs.contains(output.name) ? result.outputs.at(output.name) : Tensor();
    Tolerance tolerance = DefaultTolerance(
        inner == DType::kInt8 ? inner : Coarser(inner, Coarser(actual.dtype(), wanted.dtype())), wanted);
    if (IsFloat(wanted.dtype())) {
      tolerance = {options.rtol.value_or(tolerance.rtol), options.atol.value_or(tolerance.atol)};
    }
    const bool converted =
        actual.dtype() == output.declared.dtype && IsFloat(actual.dtype()) == IsFloat(wanted.dtype());
    const Tensor got = converted ? Converted(actual, wanted.dtype()) : actual;
    Comparison comparison = Compare(got, wanted, tolerance);
    if (comparison.matches() && IsFloat(wanted.dtype()) && inner != DType::kInt8 && !options.atol) {
      const Budget by_parts = {.tolerance = tolerance,
                               .ranges = {wanted, LargestOfData(wanted, kNearFloat32Limit)},
                               .least_atol = std::min(tolerance.atol, DefaultTolerance(DType::kFloat32, wanted).atol)};
      comparison.mismatch = MismatchText(got, wanted, Measure(got, wanted, by_parts).misses);
    }
    run.outputs.push_back({output.name, tolerance, std::move(comparison)});
    if (!run.outputs.back().comparison.matches()) run.verdict = Verdict::kFailed;
  }
  return run;
}

void CheckOnExecutor(const Model& original, const Model& rewritten, const std::vector<ExecutorTask>& tasks,
                     const Context& context, const KernelRegistry& kernels, const VerifyOptions& options,
                     Verification& verification) {
  const bool has_halves = HasHalves(rewritten.graph);
  bool has_noted = false;
  for (const bool fuse : {true, false}) {
    Runner runner;
    for (const ExecutorTask& task : tasks) {
      SampleCheck& check = verification.samples[task.index];
      const bool is_judge = check.runs[0].verdict == Verdict::kNotVerified && !task.extreme;
      const bool seeks_overflow = has_halves && !fuse;
      if (!is_judge && !seeks_overflow && (&task != tasks.data() || has_halves)) continue;
      if (!runner) runner = OnStrictExecutor(rewritten, context, kernels, fuse);
      const Attempt result = runner(task.inputs);
      RunCheck& run = check.runs.emplace_back(CheckByMagnitude(
          fuse ? "executor" : "executor, unfused", result, task.expected, original.graph, rewritten.graph, options));
      if (run.verdict != Verdict::kFailed || is_judge) continue;
      if (seeks_overflow && Overflows(result.outputs, task.expected) &&
          !Overflows(OnStrictExecutor(original, context, kernels, fuse)(task.inputs).outputs, task.expected)) {
        continue;
      }
      run.verdict = Verdict::kNotVerified;
      // Rounding after each node is expected to be further off than ONNX Runtime.
      if (has_halves || check.runs[0].verdict != Verdict::kPassed || std::exchange(has_noted, true)) continue;
      const auto differing =
          std::ranges::find_if(run.outputs, [](const OutputCheck& output) { return !output.comparison.matches(); });
      verification.notes.push_back(Format(
          "Only opexpand's executor gives other results, which is no fault of the model: {}.",
          differing == run.outputs.end() ? run.refusal
                                         : Format("in '{}', {}", differing->name, differing->comparison.mismatch)));
    }
  }
}

std::string CauseOfCrash(const Model& model, const Feeds& inputs, const Context& context,
                         const KernelRegistry& kernels) {
  const Attempt attempt = OnStrictExecutor(model, context, kernels, false)(inputs);
  return attempt.refusal ? Format("; the executor says: {}", attempt.refusal->what()) : "";
}

}  // namespace opexpand::inline internal
