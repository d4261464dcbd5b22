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

}  // namespace opexpand::inline internal
