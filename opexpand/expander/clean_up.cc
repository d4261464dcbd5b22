#include "opexpand/expander/clean_up.h"

#include <numeric>

#include "opexpand/emitter/simplify.h"
#include "opexpand/expander/splice.h"
#include "opexpand/ir/order.h"

namespace opexpand {
namespace {

bool InvolvesRule(const Node& node, const Graph& graph) {
  if (node.origin) return true;
  const NodeId producer =
      node.inputs.empty() || node.inputs[0] == kNoValue ? kNoNode : graph.value(node.inputs[0]).producer;
  return producer != kNoNode && graph.node(producer).origin;
}

bool IsLink(const Node& node) {
  return node.op.name() == "Cast" || node.op.name() == "Reshape" || node.op.name() == "Transpose";
}

}  // namespace

Graph CleanUp(Graph graph, const Legality& legality) {
  TransformSubgraphs(graph, [&](Graph body) { return CleanUp(std::move(body), legality); });
  ValueIds stand_ins(graph.values().size());
  std::iota(stand_ins.begin(), stand_ins.end(), 0);
  bool changed = false;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    for (ValueIds* operands : {&node.inputs, &node.captures}) {
      for (ValueId& operand : *operands) operand = operand == kNoValue ? operand : stand_ins[operand];
    }
    if (!IsLink(node) || !InvolvesRule(node, graph)) continue;
    Node shorter = node;
    if (!SkipProducer(shorter, graph)) continue;
    if (PassedInput(graph.CallOf(shorter))) {
      stand_ins[node.outputs[0]] = shorter.inputs[0];
    } else if (legality(graph.CallOf(shorter))) {
      continue;
    }
    node = std::move(shorter);
    changed = true;
  }
  for (GraphOutput& output : graph.outputs) output.value = stand_ins[output.value];
  return changed ? RemoveDeadNodes(std::move(graph)) : std::move(graph);
}

}  // namespace opexpand
