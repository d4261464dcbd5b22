#include "opexpand/toolkit/assessment.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "opexpand/formats/model_file.h"

namespace opexpand::inline internal {
namespace {

bool IsBlocked(const Decision& decision) { return decision.outcome == Decision::Outcome::kBlocked; }

}  // namespace

std::vector<Finding> GroupDecisions(const std::vector<Decision>& decisions) {
  std::map<Strings, Finding> groups;
  for (const Decision& decision : decisions) {
    Strings key = {decision.op, Format("{}", static_cast<int>(decision.outcome)), Join(decision.rules)};
    for (const Decision::Attempt& attempt : decision.attempts) key.push_back(attempt.rule);
    groups.try_emplace(std::move(key), decision).first->second.nodes.push_back(decision.node);
  }
  std::vector<Finding> findings;
  findings.reserve(groups.size());
  for (auto& [key, finding] : groups) findings.push_back(std::move(finding));
  std::ranges::stable_sort(findings, std::greater(),
                           [](const Finding& each) { return std::pair(IsBlocked(each.decision), each.nodes.size()); });
  return findings;
}

Assessment Survey(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options) {
  options.partial = true;
  Assessment assessment = {.rewritten = toolkit.Rewrite(model, target, options)};
  assessment.findings = GroupDecisions(assessment.rewritten.decisions);
  assessment.projected_bytes = WrittenSize(assessment.rewritten.model);
  assessment.blocked_nodes = std::ranges::count_if(assessment.rewritten.decisions, IsBlocked);
  return assessment;
}

Strings NodesToKeepInFloat32(const Graph& rewritten, const RuleRegistry& rules) {
  Strings widening;
  for (const std::string& op : rules.Ops()) {
    for (const Rule* rule : rules.RulesFor(op)) {
      if (rule->compute_in_float32) widening.push_back(Format("> {} >", rule->id()));
    }
  }
  std::unordered_map<std::string_view, bool> widens;  // By chain of rules.
  Strings names;
  for (const Node& node : rewritten.nodes()) {
    const auto is_float32 = [&](ValueId id) {
      return id != kNoValue && rewritten.value(id).abstract.dtype == DType::kFloat32;
    };
    if (!node.origin || std::ranges::none_of(node.outputs, is_float32)) continue;
    const auto [entry, added] = widens.try_emplace(node.origin->rule);
    if (added) {
      const std::string chain = Format("> {} >", node.origin->rule);
      entry->second = std::ranges::any_of(widening, [&](const auto& id) { return chain.find(id) != chain.npos; });
    }
    if (entry->second) names.push_back(node.name);
  }
  return names;
}

}  // namespace opexpand::inline internal
