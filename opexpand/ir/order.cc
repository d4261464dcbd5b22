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

Graph Reordered(Graph& graph, const NodeIds& order) {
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

}  // namespace

std::vector<bool> LiveNodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size());
  for (const NodeId id : DependencyOrder(graph, ResultNodes(graph))) live[id] = true;
  return live;
}

Graph SortTopologically(Graph graph) {
  NodeIds all(graph.nodes().size());
  std::iota(all.begin(), all.end(), 0);
  return Reordered(graph, DependencyOrder(graph, all));
}

Graph RemoveDeadNodes(Graph graph) {
  NodeIds live = DependencyOrder(graph, ResultNodes(graph));
  std::ranges::sort(live);
  return Reordered(graph, live);
}

Graph OrderFromResults(Graph graph) { return Reordered(graph, DependencyOrder(graph, ResultNodes(graph))); }

}  // namespace opexpand
