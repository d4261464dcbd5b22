#include "opexpand/ir/order.h"

#include <algorithm>
#include <numeric>

#include <boost/graph/depth_first_search.hpp>

#include "opexpand/ir/boost_graph.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

using NodeIds = std::vector<NodeId>;

struct FinishOrder : boost::default_dfs_visitor {
  NodeIds* order;

  void finish_vertex(NodeId node, const Graph& /*graph*/) const { order->push_back(node); }
  void back_edge(Dependency edge, const Graph& graph) const {
    ThrowInvalid("the graph has a cycle through {} and its input '{}'", graph.Describe(graph.node(edge.consumer)),
                 graph.value(edge.value(graph)).name);
  }
};

// The roots and all that they depend on, producers first.
NodeIds DependencyOrder(const Graph& graph, const NodeIds& roots) {
  NodeIds order;
  std::vector<boost::default_color_type> colors(graph.nodes().size(), boost::white_color);
  for (const NodeId root : roots) {
    if (colors[root] == boost::white_color) {
      boost::depth_first_visit(graph, root, FinishOrder{{}, &order}, colors.data());
    }
  }
  return order;
}

NodeIds ResultNodes(const Graph& graph) {
  NodeIds roots;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).op.effect() == Effect::kOrdered) roots.push_back(id);
  }
  for (const GraphOutput& output : graph.outputs) {
    if (const NodeId producer = graph.value(output.value).producer; producer != kNoNode) roots.push_back(producer);
  }
  return roots;
}

// Drops the items that are not kept. Returns the new index of each, or -1.
template <class Item>
std::vector<int32_t> Compact(std::deque<Item>& items, const std::vector<bool>& kept) {
  std::vector<int32_t> moved(items.size(), -1);
  size_t count = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!kept[i]) continue;
    if (count != i) items[count] = std::move(items[i]);
    moved[i] = static_cast<int32_t>(count++);
  }
  items.resize(count);
  return moved;
}

template <class Visit>
void ForEachReference(Graph& graph, const Visit& visit) {
  const auto visit_present = [&](ValueId& id) {
    if (id != kNoValue) visit(id);
  };
  std::ranges::for_each(graph.inputs, visit_present, &GraphInput::value);
  std::ranges::for_each(graph.captures, visit_present);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    for (ValueIds* ids : {&node.inputs, &node.captures, &node.outputs}) std::ranges::for_each(*ids, visit_present);
  }
  std::ranges::for_each(graph.outputs, visit_present, &GraphOutput::value);
}

}  // namespace

Graph Reordered(Graph graph, const NodeIds& order) {
  Graph result;
  ValueIds moved(graph.values().size(), kNoValue);
  const auto move_value = [&](ValueId& id) {
    if (id == kNoValue) return;
    if (moved[id] == kNoValue) moved[id] = result.AddValue(std::move(graph.value(id)));
    id = moved[id];
  };
  result.name = std::move(graph.name);
  result.extras = std::move(graph.extras);
  result.inputs = std::move(graph.inputs);
  result.captures = std::move(graph.captures);
  result.outputs = std::move(graph.outputs);
  for (GraphInput& input : result.inputs) move_value(input.value);
  std::ranges::for_each(result.captures, move_value);
  for (const NodeId id : order) {
    Node& node = graph.node(id);
    for (ValueIds* ids : {&node.inputs, &node.captures, &node.outputs}) std::ranges::for_each(*ids, move_value);
    result.AddNode(std::move(node));
  }
  for (GraphOutput& output : result.outputs) move_value(output.value);
  return result;
}

std::vector<bool> LiveNodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size());
  for (const NodeId id : DependencyOrder(graph, ResultNodes(graph))) live[id] = true;
  return live;
}

std::vector<NodeId> TopologicalOrder(const Graph& graph) {
  NodeIds all(graph.nodes().size());
  std::iota(all.begin(), all.end(), 0);
  return DependencyOrder(graph, all);
}

Graph SortTopologically(Graph graph) {
  const NodeIds order = TopologicalOrder(graph);
  return Reordered(std::move(graph), order);
}

// In place, since a second graph would be the peak of a rewrite's memory.
Graph RemoveDeadNodes(Graph graph) {
  const NodeIds moved_nodes = Compact(graph.nodes_, LiveNodes(graph));
  std::vector<bool> used(graph.values_.size());
  ForEachReference(graph, [&](ValueId id) { used[id] = true; });
  const ValueIds moved_values = Compact(graph.values_, used);
  ForEachReference(graph, [&](ValueId& id) { id = moved_values[id]; });
  for (GraphValue& value : graph.values_) {
    if (value.producer != kNoNode) value.producer = moved_nodes[value.producer];
  }
  return graph;
}

Graph OrderFromResults(Graph graph) {
  const NodeIds order = DependencyOrder(graph, ResultNodes(graph));
  return Reordered(std::move(graph), order);
}

}  // namespace opexpand
