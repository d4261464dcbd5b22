#include "opexpand/analysis/gates.h"

#include <algorithm>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ops/queries.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

bool IsFill(const Tensor& constant) {
  return IsCompute(constant.dtype()) && constant.element_count() == 1 &&
         std::abs(constant.DoubleAt(0)) >= kLeastMaskFill;
}

struct GateAnalysis : Marking {
  static constexpr bool kForwards = false;

  static void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) {
    const Operation& op = node.op;
    if (op.Is(kReadsOnlyShape)) return;
    const auto is_gate = [&](ValueId id) {
      return id != kNoValue && (facts[id] != 0 || graph.value(id).abstract.dtype == DType::kBool);
    };
    const auto is_fill = [&](ValueId id) { return id != kNoValue && IsFill(graph.value(id).abstract.constant); };
    const bool hands_on = op.Is(kMovesData) || op.Is(kCasts) || op.Is(kSelects) || op.Is(kAdds) || op.Is(kMultiplies);
    const bool gates =
        op.Is(kAccumulates) || op.Is(kFlattensOut) || op.traits().mask_input ||
        (hands_on && (std::ranges::any_of(node.outputs, is_gate) || std::ranges::any_of(node.inputs, is_fill)));
    const bool may_take_one = !op.Is(kAppliesWeights) && !op.HasSubgraphs();
    const size_t data = DataInputCount(graph.CallOf(node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kNoValue && (gates || (i >= data && may_take_one))) facts[node.inputs[i]] = 1;
    }
  }
};

}  // namespace

GraphFacts<char> TraceGates(const Graph& graph) { return Dataflow(GateAnalysis()).Solve(graph); }

}  // namespace opexpand::inline internal
