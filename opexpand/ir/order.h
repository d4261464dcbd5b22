// Puts a graph's nodes in dependency order, and drops the dead ones.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand {

// All three renumber values and nodes, and drop the values that nothing refers to. None enters subgraphs.

// Producers before consumers; an order that is already valid stays. Throws on a cycle, naming a node on it.
Graph SortTopologically(Graph graph);

// Keeps, in their order, the nodes that an output or an ordered op depends on.
Graph RemoveDeadNodes(Graph graph);

// As RemoveDeadNodes, but in depth-first order from the results, which is the same whatever order built the graph.
Graph OrderFromResults(Graph graph);

}  // namespace opexpand
