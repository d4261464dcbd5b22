#include "opexpand/executor/step.h"

#include <algorithm>
#include <chrono>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

void AddOnce(Strings& list, const std::string& item) {
  if (!item.empty() && std::ranges::find(list, item) == list.end()) list.push_back(item);
}

StepProfile Describe(const Graph& graph, const NodeIds& nodes, const Abstract& result) {
  StepProfile step{.result = ToString(result)};
  Strings primitives;
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    primitives.push_back(node.op.name());
    AddOnce(step.nodes, node.origin ? node.origin->node : graph.Label(node));
    AddOnce(step.ops, node.origin ? node.origin->op : node.op.name());
  }
  step.kernel = nodes.size() == 1 ? primitives[0] : Format("region({})", Join(primitives, " "));
  return step;
}

}  // namespace

std::string DescribeSource(const Graph& graph, const Node& node) {
  if (!node.origin) return graph.Describe(node);
  return node.origin->node.empty() ? node.origin->op : Format("node '{}' ({})", node.origin->node, node.origin->op);
}

void Profiler::Time(const Graph& graph, const NodeIds& nodes, const Abstract& result, const std::function<void()>& body,
                    const std::string& remark) {
  const auto start = std::chrono::steady_clock::now();
  body();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  StepProfile step = Describe(graph, nodes, result);
  step.kernel += remark;
  const std::string key = Format("{} {} {}", step.kernel, step.result, Join(step.nodes));
  const auto [entry, added] = index_.try_emplace(key, profile_.size());
  if (added) profile_.push_back(std::move(step));
  profile_[entry->second].calls += 1;
  profile_[entry->second].seconds += elapsed.count();
}

}  // namespace opexpand::inline internal
