// Puts a graph's nodes in dependency order, and drops the dead ones.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand {

// For each node, whether an output or an ordered op depends on it.
std::vector<bool> LiveNodes(const Graph& graph);

// All nodes, producers before consumers, and otherwise in their order. Throws on a cycle, naming a node on it.
std::vector<NodeId> TopologicalOrder(const Graph& graph);

// Those below renumber values and nodes, and drop the values that nothing refers to. None enters subgraphs.

// Producers before consumers; an order that is already valid stays. Throws on a cycle, naming a node on it.
Graph SortTopologically(Graph graph);

// These nodes, of which producers must come first.
Graph Reordered(Graph graph, const std::vector<NodeId>& order);

// Keeps the live nodes, in their order.
Graph RemoveDeadNodes(Graph graph);

// As RemoveDeadNodes, but in depth-first order from the results, which is the same whatever order built the graph.
Graph OrderFromResults(Graph graph);

}  // namespace opexpand
