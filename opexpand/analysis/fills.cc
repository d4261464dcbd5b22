#include "opexpand/analysis/fills.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/analysis/unfolding.h"
#include "opexpand/ir/dispatch.h"
#include "opexpand/ops/queries.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// Between float16's limit and kBeyondData, a number is more likely a scale or a count.
Fill FillsOf(const Tensor& constant, const Interval& bounds) {
  const double limit = LargestValue(DType::kFloat16);
  if (!IsFloat(constant.dtype()) || (bounds.low > -kLeastMaskFill && bounds.high < kBeyondData)) return {};
  bool is_data = false;
  Dispatch(constant.dtype(), [&]<class T>() {
    for (const T element : std::span(constant.data<T>(), constant.element_count())) {
      const auto number = static_cast<double>(element);
      is_data |= std::abs(number) < kBeyondData && (number < -limit || number >= kLeastMaskFill);
    }
  });
  if (is_data) return {};
  // A sum with an infinity can't overflow.
  const double size = std::isinf(bounds.largest()) ? 1 : std::min(bounds.largest(), FiniteMaskFill(DType::kFloat16));
  return {size, bounds.largest(), bounds.high < kBeyondData};
}

// A limit that nothing reaches leaves no trace.
bool IsIdleLimit(const Graph& graph, const Node& node, ValueId operand, const Fill& fill) {
  const Tensor& constant = graph.value(operand).abstract.constant;
  return IsLimit(graph.CallOf(node)) && constant && constant.element_count() == 1 && fill.largest >= kNearFloat32Limit;
}

bool Carries(const Operation& op) { return HandsOn(op) || op.Is(kAdds) || op.Is(kMultiplies) || op.Is(kFills); }

struct FillAnalysis {
  using Fact = Fill;
  static constexpr bool kForwards = true;

  Fact Start(const Graph& graph, ValueId id, bool /*in_body*/) const {
    const Tensor& constant = graph.value(id).abstract.constant;
    return constant ? FillsOf(constant, (*intervals.at(&graph))[id]) : Fill();
  }

  static Fact Join(const Fact& a, const Fact& b, int round = 0) {
    const double size = round >= 3 && b.size > a.size ? Interval::kEndless : std::max(a.size, b.size);
    return {size, std::max(a.largest, b.largest), a.only_hides && b.only_hides};
  }

  static void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) {
    const Operation& op = node.op;
    if (!Carries(op) || op.Is(kReadsOnlyShape)) return;
    Fill all = FillerOf(node) != nullptr ? FillsOf(*FillerOf(node), Interval::Of(*FillerOf(node))) : Fill();
    for (const ValueId input : Present(node.inputs)) {
      if (IsIdleLimit(graph, node, input, facts[input])) continue;
      const double sum = all.size + facts[input].size;
      all = Join(all, facts[input]);
      if (op.Is(kAdds)) all.size = sum;
    }
    all.only_hides &= all.size == 0 || HandsOn(op) || op.Is(kFills) || (op.Is(kAdds) && op.Is(kCommutative));
    for (const ValueId output : Present(node.outputs)) {
      if (IsFloat(graph.value(output).abstract.dtype)) facts[output] = all;
    }
  }

  FactsByGraph<Interval> intervals;
};

struct MatterAnalysis {
  using Fact = char;
  static constexpr bool kForwards = false;

  Fact Start(const Graph& graph, ValueId id, bool in_body) const {
    const Fill& fill = (*fills.at(&graph))[id];
    if (fill.size > 2 * FiniteMaskFill(DType::kFloat16)) return 1;
    return static_cast<char>(!fill.only_hides && !in_body &&
                             std::ranges::count(graph.outputs, id, &GraphOutput::value) > 0);
  }
  static Fact Join(Fact a, Fact b, int /*round*/) { return std::max(a, b); }

  void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) const {
    for (const ValueId input : Present(node.inputs)) {
      if ((*fills.at(&graph))[input].size > 0 && Tells(graph, node, input, facts)) facts[input] = 1;
    }
  }

  bool Tells(const Graph& graph, const Node& node, ValueId input, const GraphFacts<Fact>& facts) const {
    const Operation& op = node.op;
    const GraphFacts<Fill>& own = *fills.at(&graph);
    if (op.Is(kFlattensOut) || op.Is(kReadsOnlyShape) || op.HasSubgraphs()) return false;
    if (!Carries(op)) return true;
    if (IsIdleLimit(graph, node, input, own[input])) return false;
    const ValueIds results = Present(node.outputs);
    if (std::ranges::any_of(results, [&](ValueId result) { return facts[result] != 0; })) return true;
    ValueIds others = Present(node.inputs);
    others.erase(std::ranges::find(others, input));
    if (op.Is(kMultiplies)) {
      // Any other factor than a mask's would overflow float32 too.
      const auto is_gate = [&](ValueId other) {
        const Interval& factor = (*intervals.at(&graph))[other];
        return (factor.whole && factor.largest() <= 1) ||
               (own[input].largest >= kNearFloat32Limit && !graph.value(other).abstract.constant);
      };
      return !std::ranges::all_of(others, is_gate);
    }
    if (results.empty() || IsFloat(graph.value(results[0]).abstract.dtype)) return false;
    if (op.Is(kCasts)) return graph.value(results[0]).abstract.dtype != DType::kBool;
    return std::ranges::any_of(others, [&](ValueId other) { return own[other].size > 0; });
  }

  FactsByGraph<Interval> intervals;
  FactsByGraph<Fill> fills;
};

void Mark(GraphFacts<Fill>& fills, const GraphFacts<char>& matters) {
  for (size_t id = 0; id < fills.values.size(); ++id) fills.values[id].matters = matters.values[id] != 0;
  for (auto& [place, inner] : fills.bodies) Mark(inner, matters.bodies.at(place));
}

}  // namespace

const Tensor* FillerOf(const Node& node) {
  const Attribute* value = node.op.Is(kFills) ? node.op.attributes().Find("value") : nullptr;
  return value != nullptr ? value->As<Tensor>() : nullptr;
}

GraphFacts<Fill> TraceFills(const Graph& graph, const GraphFacts<Interval>& intervals) {
  GraphFacts<Fill> fills = Dataflow(FillAnalysis{ByGraph(graph, intervals)}).Solve(graph);
  Mark(fills, Dataflow(MatterAnalysis{ByGraph(graph, intervals), ByGraph(graph, fills)}).Solve(graph));
  return fills;
}

}  // namespace opexpand::inline internal
