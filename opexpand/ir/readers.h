// Who reads a value, and what a value is computed from.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// kNoValue if the node leaves it out.
inline ValueId InputOr(const Node& node, size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : kNoValue;
}

// For each value, the nodes that read it, in order. kNoNode stands for the graph's outputs.
std::vector<std::vector<NodeId>> Readers(const Graph& graph);

// The node that gives the value, if it is of that op or none is named. Otherwise null, as for kNoValue.
const Node* ProducerOf(const Graph& graph, ValueId value, std::string_view op = "");

// The value before any Identity nodes.
ValueId PastIdentities(const Graph& graph, ValueId value);

// The roots and the nodes that they depend on, in order, without what lies behind a value for which `stops` holds.
std::vector<NodeId> NodesBehind(const Graph& graph, const std::vector<NodeId>& roots,
                                const std::function<bool(ValueId)>& stops = nullptr);

}  // namespace opexpand::inline internal
