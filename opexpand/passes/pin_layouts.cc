// The pass for a converter that takes a transposition at the model's edge for one of its own, and drops it: a Transpose
// of an input, or the one that would bring a last Conv's channels back. An Identity hides the edge from it.
#include "opexpand/ir/order.h"
#include "opexpand/ir/readers.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

bool HasLayout(const GraphValue& value) { return value.abstract.shape.has_rank() && value.abstract.shape.rank() >= 3; }

ValueId AddIdentity(Graph& graph, ValueId value, const OpRegistry& ops) {
  const ValueId copy = graph.AddValue({.abstract = graph.value(value).abstract.type()});
  graph.AddNode({.op = Operation(ops.Get("Identity")), .inputs = {value}, .outputs = {copy}});
  return copy;
}

}  // namespace

bool PinLayouts(RewriteState& state) {
  if (!state.target.demands().pinned_layouts) return false;
  Graph graph = state.TakeGraph();
  const NodeId count = graph.node_count();
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  for (const GraphInput& input : graph.inputs) {
    for (const NodeId reader : readers[input.value]) {
      if (reader == kNoNode || !graph.node(reader).op.Is(OpTrait::kPermutesAxes)) continue;
      if (HasLayout(graph.value(input.value)))
        graph.node(reader).inputs[0] = AddIdentity(graph, input.value, state.context.ops);
    }
  }
  // An output keeps its layout anyway if it has just been reshaped, or if a node reads it too.
  for (GraphOutput& output : graph.outputs) {
    GraphValue& source = graph.value(output.value);
    const Node* producer = ProducerOf(graph, output.value);
    if (producer == nullptr || !HasLayout(source) || readers[output.value].size() > 1) continue;
    if (producer->op.Is(OpTrait::kIdentity) || producer->op.Is(OpTrait::kOnlyReshapes)) continue;
    if (source.name == output.name) source.name.clear();
    output.value = AddIdentity(graph, output.value, state.context.ops);
    graph.value(output.value).name = output.name;
  }
  const bool changed = graph.node_count() > count;
  state.SetGraph(SortTopologically(std::move(graph)));
  return changed;
}

}  // namespace opexpand::inline internal::passes
