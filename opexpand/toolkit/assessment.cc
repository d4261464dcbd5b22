#include "opexpand/toolkit/assessment.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

namespace opexpand {
namespace {

using Labels = std::set<std::string>;

bool IsBlocked(const Decision& decision) { return decision.outcome == Decision::Outcome::kBlocked; }

Labels BlockedNodes(const Rewritten& rewritten) {
  Labels blocked;
  for (const Decision& decision : rewritten.decisions) {
    if (IsBlocked(decision)) blocked.insert(decision.node);
  }
  return blocked;
}

int64_t ProjectedBytes(const Graph& graph) {
  constexpr int64_t kBytesPerField = 4;
  constexpr int64_t kBytesPerAttribute = 24;
  constexpr size_t kUsualNameLength = 24;
  const auto name_bytes = [&](ValueId id) {
    const size_t length = id == kNoValue ? 0 : graph.value(id).name.size();
    return kBytesPerField + (length > 0 ? length : kUsualNameLength);
  };
  int64_t bytes = 0;
  for (const GraphInput& input : graph.inputs) bytes += std::ssize(input.default_value.bytes());
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const GraphValue& value = graph.value(id);
    if (value.producer == kNoNode) bytes += std::ssize(value.abstract.constant.bytes());
    bytes += name_bytes(id);
  }
  for (const Node& node : graph.nodes()) {
    bytes += 2 * kBytesPerField + node.name.size() + node.op.name().size();
    if (node.origin) bytes += 2 * kBytesPerAttribute + node.origin->node.size() + node.origin->rule.size();
    for (const ValueId input : node.inputs) bytes += name_bytes(input);
    for (const auto& [name, attribute] : node.op.attributes()) {
      bytes += kBytesPerAttribute;
      if (const auto* tensor = attribute.As<Tensor>()) bytes += std::ssize(tensor->bytes());
      if (const auto* subgraph = attribute.As<Subgraph>()) bytes += ProjectedBytes(**subgraph);
    }
  }
  return bytes;
}

// An option, and the nodes that are still blocked with it.
struct Trial {
  std::string advice;
  Labels blocked;
};

// Gives every dynamic dim of the inputs a size. Returns the options that do so; none if there is nothing to fix.
Strings FixShapes(Model& model) {
  Strings options;
  for (const std::string& name : DimNames(model.graph)) options.push_back(Format("--dim {}=SIZE", name));
  for (const auto& [name, shape] : SeededShapes(model, 1)) {
    const auto input = std::ranges::find(model.graph.inputs, name,
                                         [&](const GraphInput& each) { return model.graph.value(each.value).name; });
    Shape& declared = model.graph.value(input->value).abstract.shape;
    const auto nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
    if (std::ranges::any_of(declared.dims(), nameless)) options.push_back(Format("--shape {}=SIZES", name));
    declared = Shape::OfSizes(shape);
  }
  model.bounds.clear();
  return options;
}

std::vector<Trial> RunTrials(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options) {
  options.lowering.trace = nullptr;
  options.after_pass = nullptr;
  std::vector<Trial> trials;
  const auto attempt = [&](const std::function<std::string(Model&, RewriteOptions&)>& change) {
    Model changed_model = model;
    RewriteOptions changed_options = options;
    try {
      const std::string advice = change(changed_model, changed_options);
      if (!advice.empty()) {
        trials.push_back({advice, BlockedNodes(toolkit.Rewrite(changed_model, target, changed_options))});
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an option that fails is no advice.
    }
  };
  attempt([](Model& changed, RewriteOptions&) {
    const Strings fixes = FixShapes(changed);
    return fixes.empty() ? "" : "fix the input shapes: " + Join(fixes, " ");
  });
  attempt([](Model&, RewriteOptions& changed) {
    return std::exchange(changed.lowering.allow_approximate, true) ? ""
                                                                   : "accept a less exact rule: --allow-approximate";
  });
  attempt([&](Model&, RewriteOptions& changed) {
    const bool can_rise =
        changed.opset && *std::exchange(changed.opset, target.opset_ceiling()) < target.opset_ceiling();
    return can_rise ? Format("write a newer opset: --opset {}", target.opset_ceiling()) : "";
  });
  return trials;
}

// The inputs of the graph that the nodes take directly and that look like settings: they are small, or have a default.
Strings InputsToFreeze(const Graph& graph, const Labels& labels) {
  constexpr int64_t kMostElements = 8;
  std::set<ValueId> operands;
  for (const Node& node : graph.nodes()) {
    if (!labels.contains(graph.Label(node)) || node.inputs.empty()) continue;
    operands.insert(node.inputs.begin() + (node.op.HasSubgraphs() ? 0 : 1), node.inputs.end());
  }
  Strings options;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    const bool small = value.abstract.shape.has_rank() && value.abstract.shape.element_count().max() <= kMostElements;
    if (operands.contains(input.value) && (small || input.default_value)) {
      options.push_back(Format("--const {}{}", value.name, input.default_value ? "" : "=VALUE"));
    }
  }
  return options;
}

// The options that cut off the blocked nodes and all that follows them; none unless most of the graph would stay.
Strings CutBefore(const Graph& graph, const Labels& blocked) {
  constexpr size_t kMostCuts = 12;
  std::set<ValueId> computed;
  std::set<ValueId> lost;
  std::set<ValueId> frontier;
  for (const GraphInput& input : graph.inputs) computed.insert(input.value);
  NodeId tail = 0;
  for (const Node& node : graph.nodes()) {
    const ValueIds operands = node.Operands();
    const auto uses = [&](const std::set<ValueId>& values) {
      return std::ranges::any_of(operands, [&](ValueId operand) { return values.contains(operand); });
    };
    if (blocked.contains(graph.Label(node)) || uses(lost)) {
      ++tail;
      lost.insert(node.outputs.begin(), node.outputs.end());
      for (const ValueId operand : operands) {
        if (computed.contains(operand) && graph.value(operand).producer != kNoNode) frontier.insert(operand);
      }
    } else if (uses(computed)) {
      computed.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  if (frontier.empty() || frontier.size() > kMostCuts || 2 * tail > graph.node_count()) return {};
  for (const GraphOutput& output : graph.outputs) {
    if (!lost.contains(output.value)) frontier.insert(output.value);
  }
  Strings options;
  for (const ValueId value : frontier) options.push_back("--to " + graph.value(value).name);
  return options;
}

void Advise(Finding& finding, const Graph& graph, const std::vector<Trial>& trials, const Strings& cut) {
  for (const Trial& trial : trials) {
    const auto still_blocked = [&](const std::string& node) { return trial.blocked.contains(node); };
    if (std::ranges::none_of(finding.nodes, still_blocked)) finding.advice.push_back(trial.advice);
  }
  if (!finding.advice.empty()) return;
  const Strings frozen = InputsToFreeze(graph, {finding.nodes.begin(), finding.nodes.end()});
  if (!frozen.empty()) finding.advice.push_back("freeze an input: " + Join(frozen, " "));
  if (!cut.empty()) finding.advice.push_back("cut off the blocked tail, and run it elsewhere: " + Join(cut, " "));
  finding.advice.emplace_back("supply a rule: --rules FILE.onnxtxt or --plugin LIB");
  finding.advice.push_back(Format("if your backend has the op after all: --keep {}", finding.decision.op));
}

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

Assessment Assess(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options) {
  options.partial = true;
  Assessment assessment = {.rewritten = toolkit.Rewrite(model, target, options)};
  assessment.findings = GroupDecisions(assessment.rewritten.decisions);
  assessment.projected_bytes = ProjectedBytes(assessment.rewritten.model.graph);
  assessment.blocked_nodes = std::ranges::count_if(assessment.rewritten.decisions, IsBlocked);
  const Labels blocked = BlockedNodes(assessment.rewritten);
  if (blocked.empty()) return assessment;
  const std::vector<Trial> trials = RunTrials(toolkit, model, target, options);
  const Strings cut = CutBefore(model.graph, blocked);
  for (Finding& finding : assessment.findings) {
    if (IsBlocked(finding.decision)) Advise(finding, model.graph, trials, cut);
  }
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

}  // namespace opexpand
