#include "opexpand/surgery/blocked_nodes.h"

#include "opexpand/ir/walk.h"

namespace opexpand::inline internal {

Labels BlockedLabels(const Rewritten& rewritten) {
  Labels blocked;
  for (const Decision& decision : rewritten.decisions) {
    if (decision.outcome == Decision::Outcome::kBlocked) blocked.insert(decision.node);
  }
  return blocked;
}

Labels BlockedSources(const Rewritten& rewritten) {
  Labels blocked = BlockedLabels(rewritten);
  ForEachNode(rewritten.model.graph, [&](const Graph& owner, const Node& node) {
    if (node.origin && blocked.contains(owner.Label(node))) blocked.insert(node.origin->node);
  });
  return blocked;
}

Strings LabelsWithin(const Graph& graph, const Node& node, const Labels& labels) {
  Strings found;
  const auto look_at = [&](const Graph& owner, const Node& each) {
    if (labels.contains(owner.Label(each))) found.push_back(owner.Label(each));
  };
  look_at(graph, node);
  for (const auto& [name, attribute] : node.op.attributes()) {
    if (const Subgraph* body = attribute.As<Subgraph>()) ForEachNode(**body, look_at);
  }
  return found;
}

}  // namespace opexpand::inline internal
