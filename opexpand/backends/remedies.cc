#include "opexpand/backends/remedies.h"

#include <algorithm>
#include <ranges>

#include "opexpand/expander/rule.h"
#include "opexpand/target/toml_library.h"

namespace opexpand::inline internal {
namespace {

constexpr std::pair<std::string_view, std::string_view> kDemandFiles[] = {
#include "remedies.inc"
};

const toml::table& Demands() {
  static const toml::table kDemands = toml::parse(kDemandFiles[0].second);
  return kDemands;
}

// Those that the nodes came from, and those that they spell out, which an importer may have fused badly.
std::set<std::string> CompositesOf(const Graph& graph, const Nodes& nodes, const Context& context) {
  std::set<std::string> ops;
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    if (!node.origin) continue;
    for (const auto& word : std::views::split(node.origin->rule, ' ')) {
      const std::string_view rule(word.begin(), word.end());
      if (rule.find('/') != std::string_view::npos) ops.emplace(rule.substr(0, rule.find('/')));
    }
  }
  std::vector<Fusion> fusions;
  const Graph fused = Fuse(graph, context, [](const Call&) { return std::nullopt; }, fusions);
  for (const Node& node : fused.nodes()) {
    const auto is_replaced = [&](NodeId id) { return graph.Label(graph.node(id)) == node.origin->node; };
    if (node.origin && std::ranges::any_of(nodes, is_replaced)) ops.insert(node.op.name());
  }
  return ops;
}

}  // namespace

std::string DemandLine(std::string_view key) {
  auto lines = std::views::split(kDemandFiles[0].second, '\n');
  const auto text = *std::next(lines.begin(), Demands().at(key).source().begin.line - 1);
  return {text.begin(), text.end()};
}

std::vector<Remedy> RemediesFor(const Parts& parts, const Nodes& failing, const Grade& grade, const Target& target,
                                const Lessons& lessons, const Context& context) {
  const Graph& graph = parts.graph();
  const Nodes nodes = parts.WithCompanions(failing);
  std::vector<Remedy> remedies;

  const auto demand = [&](std::string_view key, bool renames = false) {
    const std::string line = DemandLine(key);
    if (lessons.demands.contains(line)) return;
    remedies.push_back({line, [line](Lessons& learnt) { learnt.demands.insert(line); }, false, renames});
  };
  if (!target.demands().safe_names && nodes.size() > 1) demand("safe_names", true);

  for (const std::string& op : CompositesOf(graph, nodes, context)) {
    for (const Rule* rule : context.rules.RulesFor(op)) {
      // To prefer an approximate rule would be to allow it.
      if (rule->keeps_op || !rule->approximation.empty() ||
          std::ranges::count(lessons.preferred_rules, rule->id()) > 0) {
        continue;
      }
      const auto prefer = [id = rule->id()](Lessons& learnt) {
        learnt.preferred_rules.insert(learnt.preferred_rules.begin(), id);
      };
      remedies.push_back({.name = "rule " + rule->id(), .apply = prefer, .picks_rule = true});
    }
  }

  // One form at a time, and then all of an op, since the same fault may be there twice.
  const FormRuling ruling = {.reason = "beside its neighbours " + ToString(grade)};
  const auto forbid = [&](const std::string& name, const Strings& forms) {
    const auto apply = [=](Lessons& learnt) {
      for (const std::string& form : forms) learnt.forms[form] = ruling;
    };
    remedies.push_back({"to do without " + name, apply, true});
  };
  constexpr size_t kMostSingleForms = 8;
  size_t singles = 0;
  std::map<std::string, Strings> by_op;
  // A vendor's fusions are built around products and the like, so those go first.
  Nodes order(nodes.rbegin(), nodes.rend());
  std::ranges::stable_partition(order, [&](NodeId id) {
    return !graph.node(id).op.Is(OpTrait::kElementwise) && !graph.node(id).op.Is(OpTrait::kMovesData);
  });
  for (const NodeId id : order) {
    const std::string form = FormOf(graph, id);
    const auto known = lessons.forms.find(form);
    Strings& of_op = by_op[graph.node(id).op.name()];
    if ((known != lessons.forms.end() && !known->second.last_resort) || std::ranges::count(of_op, form) > 0) continue;
    of_op.push_back(form);
    if (singles++ < kMostSingleForms) forbid(form, {form});
  }
  for (const auto& [op, forms] : by_op) {
    if (forms.size() > 1 || singles > kMostSingleForms) forbid(op, forms);
  }

  demand("forbidden_types");
  if (target.demands().max_rank.value_or(INT64_MAX) > Demands()["max_rank"].value_or(0)) demand("max_rank");

  // A node on the CPU beats a wrong one.
  std::set<std::string> expanded;
  for (const NodeId id : nodes) {
    const auto& origin = graph.node(id).origin;
    if (!origin || !context.ops.Find(origin->op) || lessons.kept_ops.contains(origin->op)) continue;
    if (!expanded.insert(origin->op).second) continue;
    remedies.push_back({"to keep " + origin->op, [op = origin->op](Lessons& learnt) { learnt.kept_ops.insert(op); }});
  }
  return remedies;
}

}  // namespace opexpand::inline internal
