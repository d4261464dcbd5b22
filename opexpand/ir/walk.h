// Visits the nodes of a graph and of its subgraphs.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// Calls visit(owner, node), where `owner` is the graph or subgraph that holds the node.
template <class Visit>
void ForEachNode(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes()) {
    visit(graph, node);
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const Subgraph* subgraph = attribute.As<Subgraph>()) ForEachNode(**subgraph, visit);
    }
  }
}

// In subgraphs and attributes too.
inline int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const GraphValue& value : graph.values())
    bytes += value.producer == kNoNode ? std::ssize(value.abstract.constant.bytes()) : 0;
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>()) bytes += std::ssize(tensor->bytes());
      if (const auto* body = attribute.As<Subgraph>()) bytes += ConstantBytes(**body);
    }
  }
  return bytes;
}

}  // namespace opexpand::inline internal
