#include "opexpand/analysis/intervals.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/file_storage.h"
#include "opexpand/ops/queries.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// Rounding is monotonic, so a result stays between the floats on either side of its exact bounds.
double RoundedUp(double end, DType dtype) {
  if (end > LargestValue(dtype)) return Interval::kEndless;
  if (end < LowestValue(dtype)) return LowestValue(dtype);
  if (end == 0 || dtype == DType::kFloat64) return end;
  const int digits = dtype == DType::kFloat32 ? 23 : dtype == DType::kFloat16 ? 10 : 7;
  const double step = std::ldexp(1, std::max(std::ilogb(end), dtype == DType::kFloat16 ? -14 : -126) - digits);
  return std::ceil(end / step) * step;
}

Interval InType(const Interval& bounds, DType dtype) {
  const Interval all = Interval::OfType(dtype);
  if (bounds.empty() || std::isnan(bounds.low) || std::isnan(bounds.high)) return all;
  if (IsFloat(dtype)) return {-RoundedUp(-bounds.low, dtype), RoundedUp(bounds.high, dtype), bounds.whole};
  // Beyond its type, an integer wraps around.
  return bounds.low >= all.low && bounds.high <= all.high ? Interval{std::floor(bounds.low), std::ceil(bounds.high)}
                                                          : all;
}

Interval OfElements(const Dims& elements) {
  const auto end = [](int64_t number) {
    const bool is_endless = number >= Dim::kUnbounded || number <= -Dim::kUnbounded;
    return static_cast<double>(number) * (is_endless ? Interval::kEndless : 1);
  };
  Interval all;
  for (const Dim& element : elements) all = Either(all, {end(element.min()), end(element.max())});
  return all;
}

std::optional<Interval> Declared(const Call& call, const Intervals& inputs, size_t output) {
  const Operation& op = call.op;
  const Abstract& result = call.Output(output);
  if (result.constant) return Interval::Of(result.constant);
  if (result.elements && !result.elements->empty()) return OfElements(*result.elements);
  if (!kNumericTypes.contains(result.dtype)) return Interval::OfType(result.dtype);
  if (op.traits().interval) return op.traits().interval(call, inputs, output);
  if (op.Is(kMovesData)) {
    Interval all;
    for (size_t i = 0; i < DataInputCount(call); ++i) all = Either(all, inputs[i]);
    return all;
  }
  if (op.Is(kFills)) return op.HasAttr("value") ? Interval::Of(op.TensorAttr("value")) : Interval::Of(0);
  if (!op.Is(kAppliesWeights)) return std::nullopt;
  const auto factor = [&](const char* name) { return Interval::Of(op.HasAttr(name) ? op.Float(name) : 1); };
  const Interval sum = factor("alpha") * TermsOf(call) * (inputs[0] * inputs[1]);
  return call.Has(2) ? sum + factor("beta") * inputs[2] : sum;
}

Intervals ThroughRule(const Call& call, const Intervals& inputs, const Unfolding& unfolding) {
  Intervals results(call.outputs.size());
  const std::shared_ptr<const Graph> patch = unfolding(call);
  if (!patch) return results;
  AssumedInputs assumed;
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (call.Has(i)) assumed[patch->inputs[next++].value] = inputs[i];
  }
  const GraphFacts<Interval> inner = TraceIntervals(*patch, unfolding.Within(), assumed);
  for (size_t i = 0, next = 0; i < results.size(); ++i) {
    if (call.HasOutput(i)) results[i] = inner[patch->outputs[next++].value];
  }
  return results;
}

struct IntervalAnalysis {
  using Fact = Interval;
  static constexpr bool kForwards = true;

  static Fact Start(const Graph& graph, ValueId id, bool in_body) {
    const GraphValue& value = graph.value(id);
    if (value.producer != kNoNode) return {};
    if (const Tensor& constant = value.abstract.constant) {
      const Interval bounds = Interval::Of(constant);
      ReleaseIfInFile(constant);
      return bounds;
    }
    // What a body is handed comes through its links, but for a count of rounds and the like.
    return in_body && IsFloat(value.abstract.dtype) ? Interval() : Interval::OfType(value.abstract.dtype);
  }

  static Fact Join(const Fact& a, const Fact& b, int round) { return JoinRounds(a, b, round); }

  void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) const {
    const bool is_linked = node.op.HasSubgraphs() && node.op.signature().standard;
    Intervals inputs;
    for (const ValueId input : node.inputs) inputs.push_back(input == kNoValue ? Interval() : facts[input]);
    const Intervals results = is_linked ? Intervals() : IntervalsOf(graph.CallOf(node), inputs, unfolding);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (output != kNoValue)
        facts[output] = is_linked ? InType(facts[output], graph.value(output).abstract.dtype) : results[i];
    }
  }

  const Unfolding& unfolding;
};

}  // namespace

Intervals IntervalsOf(const Call& call, const Intervals& inputs, const Unfolding& unfolding) {
  Intervals results(call.outputs.size());
  std::optional<Intervals> by_rule;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    const std::optional<Interval> declared = Declared(call, inputs, i);
    if (!declared && !by_rule) by_rule = ThroughRule(call, inputs, unfolding);
    results[i] = InType(declared ? *declared : by_rule.value_or(results)[i], call.Output(i).dtype);
  }
  return results;
}

Interval JoinRounds(const Interval& before, const Interval& now, int round) {
  Interval joined = Either(before, now);
  if (round < 3 || before.empty()) return joined;
  if (joined.low < before.low) joined.low = -Interval::kEndless;
  if (joined.high > before.high) joined.high = Interval::kEndless;
  return joined;
}

GraphFacts<Interval> TraceIntervals(const Graph& graph, const Unfolding& unfolding, const AssumedInputs& assumed) {
  return Dataflow(IntervalAnalysis{unfolding}).Solve(graph, assumed);
}

}  // namespace opexpand::inline internal
