// The pass that puts an Expand before each operand that broadcasts, for a target that demands it.
#include <algorithm>

#include "opexpand/ops/queries.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

constexpr std::string_view kRule = "explicit-broadcast";

// Sizes without names can't be shown equal, so there the node counts as done once all its inputs are expanded.
bool NeedsExpands(const Graph& graph, const Node& node) {
  if (!node.op.Is(OpTrait::kBroadcasts) || node.inputs.size() < 2 || std::ranges::count(node.inputs, kNoValue) > 0) {
    return false;
  }
  const auto is_expanded = [&](ValueId input) {
    const NodeId producer = graph.value(input).producer;
    return producer != kNoNode && graph.node(producer).op.Is(OpTrait::kOnlyExpands);
  };
  const auto is_like_first = [&](ValueId input) {
    return input == node.inputs[0] ||
           ProvablyEqual(graph.value(input).abstract.shape, graph.value(node.inputs[0]).abstract.shape);
  };
  return BroadcastsImplicitly(graph.CallOf(node)) ||
         !(std::ranges::all_of(node.inputs, is_like_first) || std::ranges::all_of(node.inputs, is_expanded));
}

Values WithExpandedInputs(Emitter& e, const Op& op, const Shape& shape) {
  const auto is_full = [&](Value input) { return ProvablyEqual(input.shape(), shape); };
  const auto found = std::ranges::find_if(op.Inputs(), is_full);
  Value full = found != op.Inputs().end() ? *found : op.Input(0);
  for (size_t i = 1; found == op.Inputs().end() && i < op.Inputs().size(); ++i) {
    full = e.Expand(full, e.Emit("Shape", {op.Input(i)}));
  }
  std::vector<Operand> inputs;
  for (const Value input : op.Inputs()) {
    const bool is_base = found == op.Inputs().end() && inputs.empty();
    inputs.emplace_back(is_base ? full : is_full(input) ? input : e.Expand(input, e.Emit("Shape", {full})));
  }
  return e.Emit(op, inputs, {}, op.output_count());
}

}  // namespace

bool MakeBroadcastsExplicit(RewriteState& state) {
  if (!state.target.demands().explicit_broadcasts || !state.NeedsFitting(kRule, "it may broadcast", NeedsExpands)) {
    return false;
  }
  return state.Apply([](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (!NeedsExpands(graph, graph.node(id))) continue;
      const Shape& shape = graph.CallOf(graph.node(id)).Output(0).shape;
      rewriter.Expand(id, kRule, [&](Emitter& e, const Op& op) { return WithExpandedInputs(e, op, shape); });
    }
  });
}

}  // namespace opexpand::inline internal::passes
