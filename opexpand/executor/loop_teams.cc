#include "opexpand/executor/loop_teams.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "opexpand/executor/step.h"
#include "opexpand/ir/order.h"

namespace opexpand::inline internal {
namespace {

constexpr NodeId kLargestTeam = 8;

// Its steps must be short, since only the calling thread learns of Ctrl-C, between its own.
bool MayJoinTeam(const Node& node) {
  const auto branches = [](const Node& inner) { return IsControlFlow(inner.op); };
  return node.op.name() == "Loop" && node.op.effect() == Effect::kPure &&
         std::ranges::none_of(node.op.GraphAttr("body").nodes(), branches);
}

}  // namespace

Graph WithLoopsSideBySide(Graph graph) {
  // A loop has an odd round. What follows it has a later one.
  std::vector<int> rounds(graph.node_count());
  std::set<int> rounds_of_loops;
  bool has_team = false;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (node.op.effect() != Effect::kPure) return graph;
    for (const ValueId operand : node.Operands()) {
      const NodeId producer = graph.value(operand).producer;
      if (producer != kNoNode) rounds[id] = std::max(rounds[id], rounds[producer] + rounds[producer] % 2);
    }
    if (MayJoinTeam(node)) has_team |= !rounds_of_loops.insert(++rounds[id]).second;
  }
  if (!has_team) return graph;
  std::vector<NodeId> order(graph.node_count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return rounds[id]; });
  return Reordered(std::move(graph), order);
}

NodeId EndOfTeam(const Graph& graph, NodeId first) {
  const auto joins = [&](NodeId id) {
    const auto is_earlier = [&](ValueId operand) { return graph.value(operand).producer < first; };
    return MayJoinTeam(graph.node(id)) && std::ranges::all_of(graph.node(id).Operands(), is_earlier);
  };
  NodeId end = first;
  while (end < std::min(graph.node_count(), first + kLargestTeam) && joins(end)) ++end;
  return std::max(end, first + 1);
}

}  // namespace opexpand::inline internal
