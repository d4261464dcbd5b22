#include "opexpand/expander/lower.h"

#include <algorithm>
#include <map>

#include "opexpand/expander/graph_lowering.h"

namespace opexpand {

bool Lowered::complete() const {
  return std::ranges::count(decisions, Decision::Outcome::kBlocked, &Decision::outcome) == 0;
}

void Lowered::RequireComplete() const {
  // Nodes that are blocked in the same way share a paragraph.
  Strings reasons;
  std::map<std::string, Strings> nodes;
  size_t count = 0;
  for (const Decision& decision : decisions) {
    if (decision.outcome != Decision::Outcome::kBlocked) continue;
    std::string reason = Format("({}): {}", decision.op, decision.why_illegal);
    if (decision.attempts.empty()) reason += "\n    it has no rule";
    for (const auto& [rule, failure] : decision.attempts) reason += Format("\n    {}: {}", rule, failure);
    if (!nodes.contains(reason)) reasons.push_back(reason);
    nodes[reason].push_back(Format("'{}'", decision.node));
    ++count;
  }
  if (count == 0) return;
  std::string message = Format("{} node{} can't be lowered:", count, count == 1 ? "" : "s");
  for (const std::string& reason : reasons) message += Format("\n  {} {}", Join(nodes[reason]), reason);
  ThrowUnsupported("{}", message);
}

Lowered Lower(const Graph& graph, const Context& context, const LowerOptions& options) {
  Legaliser legaliser(context, options);
  return LowerGraph(graph, legaliser, true);
}

}  // namespace opexpand
