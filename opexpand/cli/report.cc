#include "opexpand/cli/report.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "opexpand/cli/print.h"
#include "opexpand/ir/walk.h"

namespace opexpand::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Word(Decision::Outcome outcome) {
  switch (outcome) {
    case Decision::Outcome::kFolded: return "folded";
    case Decision::Outcome::kExpanded: return "expanded";
    case Decision::Outcome::kBlocked: break;
  }
  return "blocked";
}

void PrintBlocked(const Finding& finding) {
  const Decision& decision = finding.decision;
  const size_t others = finding.nodes.size() - 1;
  Print("\n{} is blocked, at '{}'{}: {}", decision.op, decision.node, others > 0 ? Format(" and {} more", others) : "",
        decision.why_illegal);
  if (decision.attempts.empty()) PrintLine("  it has no rule");
  for (const auto& [rule, failure] : decision.attempts) Print("  {}: {}", rule, failure);
}

// Findings that share their advice tend to share their cause, as when a target needs fixed shapes.
void PrintBlockedWithAdvice(const std::vector<Finding>& findings) {
  constexpr size_t kMostExplained = 2;
  std::map<Strings, std::vector<const Finding*>> by_advice;
  for (const Finding& finding : findings) {
    if (finding.decision.outcome == Decision::Outcome::kBlocked) by_advice[finding.advice].push_back(&finding);
  }
  for (const auto& [advice, group] : by_advice) {
    for (size_t i = 0; i < std::min(group.size(), kMostExplained); ++i) PrintBlocked(*group[i]);
    if (group.size() > kMostExplained) {
      Print("\nFor these and {}:", Count(group.size() - kMostExplained, "more blocked op"));
    }
    for (const std::string& each : advice) Print("  Try: {}", each);
  }
}

Json DecisionJson(const Decision& decision) {
  Json json = {{"op", decision.op},
               {"why_illegal", decision.why_illegal},
               {"outcome", Word(decision.outcome)},
               {"rules", decision.rules},
               {"attempts", Json::array()}};
  for (const auto& [rule, failure] : decision.attempts) {
    json["attempts"].push_back({{"rule", rule}, {"failure", failure}});
  }
  return json;
}

Json Header(const Rewritten& rewritten, const Target& target) {
  Json json = {{"target", target.name()},
               {"opset", rewritten.model.opset},
               {"warnings", rewritten.warnings},
               {"fusions", Json::array()}};
  for (const Fusion& fusion : rewritten.fusions) {
    json["fusions"].push_back({{"pattern", fusion.pattern}, {"nodes", fusion.nodes}});
  }
  return json;
}

// Names in a model need not be UTF-8.
std::string Text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

}  // namespace

void PrintFindings(const std::vector<Finding>& findings, bool with_reasons) {
  if (findings.empty()) return;
  Table rows = {{"op", "nodes", "why", "becomes"}};
  for (const auto& [decision, nodes, advice] : findings) {
    const std::string fate = decision.rules.empty() ? Word(decision.outcome) : Join(decision.rules, " > ");
    rows.push_back({decision.op, Format("{}", nodes.size()), decision.why_illegal, fate});
  }
  for (auto& row : rows) {
    if (!with_reasons) row.erase(row.begin() + 2);
  }
  PrintTable(rows, "lrll");
  if (with_reasons) PrintBlockedWithAdvice(findings);
}

void PrintFusions(const std::vector<Fusion>& fusions) {
  std::map<std::string, int> counts;
  for (const Fusion& fusion : fusions) ++counts[fusion.pattern];
  for (const auto& [pattern, count] : counts) Print("  Pattern {} is fused in {}.", pattern, Count(count, "place"));
}

std::string AssessmentJson(const Assessment& assessment, const Target& target, const Strings& notes) {
  Json json = Header(assessment.rewritten, target);
  json["notes"] = notes;
  json["illegal_nodes"] = assessment.rewritten.decisions.size();
  json["blocked_nodes"] = assessment.blocked_nodes;
  json["projected_nodes"] = assessment.rewritten.model.graph.node_count();
  json["projected_bytes"] = assessment.projected_bytes;
  json["findings"] = Json::array();
  for (const auto& [decision, nodes, advice] : assessment.findings) {
    Json& entry = json["findings"].emplace_back(DecisionJson(decision));
    entry["advice"] = advice;
    entry["count"] = nodes.size();
    entry["nodes"] = nodes;
  }
  return Text(json);
}

std::string RewriteJson(const Rewritten& rewritten, const Target& target, const RuleRegistry& rules) {
  std::map<std::string, std::vector<const Node*>> by_source;
  ForEachNode(rewritten.model.graph, [&](const Graph&, const Node& node) {
    if (node.origin) by_source[node.origin->node].push_back(&node);
  });
  Json json = Header(rewritten, target);
  json["nodes"] = Json::array();
  for (const Decision& decision : rewritten.decisions) {
    Json& entry = json["nodes"].emplace_back(Json{{"name", decision.node}});
    entry.update(DecisionJson(decision));
    entry["became"] = Json::array();
    for (const Node* node : by_source[decision.node]) {
      entry["became"].push_back({{"name", node->name}, {"op", node->op.name()}});
    }
  }
  json["keep_in_float32"] = NodesToKeepInFloat32(rewritten.model.graph, rules);
  return Text(json) + "\n";
}

}  // namespace opexpand::cli
