#include "opexpand/analysis/sources.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

struct SourceAnalysis {
  using Fact = Sources;
  static constexpr bool kForwards = true;

  Fact Start(const Graph& graph, ValueId id, bool in_body) const {
    const GraphValue& value = graph.value(id);
    if (value.producer != kNoNode) return 0;
    if (in_body) return std::ranges::count(graph.inputs, id, &GraphInput::value) > 0 ? kFromData : 0;
    return value.abstract.constant ? 0 : marks.of_input ? marks.of_input(id) : kFromData;
  }

  static Fact Join(Fact a, Fact b, int /*round*/) { return a | b; }

  // A loop's results owe nothing to the data if its operands don't, though each iteration has other values.
  void Step(const Graph& /*graph*/, const Node& node, GraphFacts<Fact>& facts) const {
    Sources sources = 0;
    for (const ValueId operand : node.Operands()) sources |= facts[operand];
    if (sources != 0 && node.op.Is(OpTrait::kReadsOnlyShape)) sources = kFromSizes;
    if (const Effect effect = node.op.effect(); effect != Effect::kPure) {
      sources |= effect == Effect::kRandom ? kFromChance : kFromEffect;
    }
    if (marks.has_effect && marks.has_effect(node)) sources |= kFromEffect;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) facts[output] = sources;
    }
  }

  const SourceMarks& marks;
};

}  // namespace

GraphFacts<Sources> TraceSources(const Graph& graph, const SourceMarks& marks) {
  return Dataflow(SourceAnalysis{marks}).Solve(graph);
}

}  // namespace opexpand::inline internal
