#include "opexpand/analysis/parameters.h"

#include <algorithm>

#include "opexpand/ops/queries.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

bool TakesAnyInteger(const Call& call, size_t input) {
  const Operation& op = call.op;
  if (op.Is(kReadsOnlyShape) || (op.HasSubgraphs() && call.Input(input).dtype == DType::kBool)) return true;
  const bool is_plain =
      op.Is(kElementwise) || op.Is(kMovesData) || op.Is(kReduces) || op.Is(kSelects) || op.Is(kWrapsAround);
  return BitWidth(call.Input(input).dtype) == 8 || (is_plain && input < DataInputCount(call));
}

struct ParameterAnalysis : Marking {
  static constexpr bool kForwards = false;

  void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) const {
    const Call call = graph.CallOf(node);
    const auto is_parameter = [&](ValueId output) { return output != kNoValue && facts[output] != 0; };
    const bool leads_to_one = std::ranges::any_of(node.outputs, is_parameter) && !node.op.Is(kReadsOnlyShape);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!call.Has(i)) continue;
      const bool is_integer = IsInteger(call.Input(i).dtype);
      const bool gives_shape = std::ranges::count(node.op.traits().shape_inputs, i) > 0 &&
                               (is_integer || !node.op.Is(kDiscontinuous)) && call.Input(i).dtype != DType::kBool;
      const bool is_scale = !node.op.traits().byte_weights.empty() && i > 0 && IsFloat(call.Input(i).dtype);
      const bool is_fixed = ((*sources.at(&graph))[node.inputs[i]] & kFromContents) == 0;
      if (gives_shape || is_scale || (is_integer && !TakesAnyInteger(call, i)) ||
          (leads_to_one && (is_integer || is_fixed))) {
        facts[node.inputs[i]] = 1;
      }
    }
  }

  FactsByGraph<Sources> sources;
};

}  // namespace

GraphFacts<char> TraceParameters(const Graph& graph, const GraphFacts<Sources>& sources) {
  return Dataflow(ParameterAnalysis{{}, ByGraph(graph, sources)}).Solve(graph);
}

}  // namespace opexpand::inline internal
