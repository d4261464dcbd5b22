#include "opexpand/ir/readers.h"

#include <set>

namespace opexpand::inline internal {

std::vector<std::vector<NodeId>> Readers(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.values().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId operand : graph.node(id).Operands()) readers[operand].push_back(id);
  }
  for (const GraphOutput& output : graph.outputs) readers[output.value].push_back(kNoNode);
  return readers;
}

const Node* ProducerOf(const Graph& graph, ValueId value, std::string_view op) {
  const NodeId id = value == kNoValue ? kNoNode : graph.value(value).producer;
  return id != kNoNode && (op.empty() || graph.node(id).op.name() == op) ? &graph.node(id) : nullptr;
}

ValueId PastIdentities(const Graph& graph, ValueId value) {
  for (const Node* node = ProducerOf(graph, value); node != nullptr && node->op.Is(OpTrait::kIdentity);
       node = ProducerOf(graph, value)) {
    value = node->inputs[0];
  }
  return value;
}

std::vector<NodeId> NodesBehind(const Graph& graph, const std::vector<NodeId>& roots,
                                const std::function<bool(ValueId)>& stops) {
  std::set<NodeId> nodes(roots.begin(), roots.end());
  nodes.erase(kNoNode);
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    for (const ValueId operand : graph.node(*each).Operands()) {
      if (graph.value(operand).producer != kNoNode && !(stops && stops(operand)))
        nodes.insert(graph.value(operand).producer);
    }
  }
  return {nodes.begin(), nodes.end()};
}

}  // namespace opexpand::inline internal
