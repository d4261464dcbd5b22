#include "opexpand/toolkit/root_causes.h"

#include <algorithm>
#include <deque>
#include <map>

#include "opexpand/expander/rule.h"
#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {
namespace {

constexpr int kNoCause = -1;

bool IsSmall(const Abstract& value) {
  constexpr int64_t kMostElements = 8;
  return value.shape.has_rank() && value.shape.element_count().max() <= kMostElements;
}

// Whether the node would be legal, or might have a rule that fits, if its shapes were fixed.
bool NeedsOnlyShapes(const Graph& graph, const Node& node, const Target& target, const RuleRegistry& rules) {
  if (!rules.RulesFor(node.op.name()).empty() || node.op.Is(OpTrait::kReadsOnlyShape) ||
      !node.op.traits().shape_inputs.empty()) {
    return true;
  }
  std::deque<Abstract> fixed;
  Call call = graph.CallOf(node);
  for (auto* list : {&call.inputs, &call.outputs}) {
    for (const Abstract*& value : *list) {
      if (value == nullptr || value->shape.is_static()) continue;
      if (!value->shape.has_rank()) return target.Has(node.op.signature());
      Dims dims = value->shape.dims();
      for (Dim& dim : dims) dim = std::clamp<int64_t>(2, dim.min(), dim.max());
      value = &fixed.emplace_back(value->dtype, std::move(dims));
    }
  }
  return !target.WhyIllegal(call);
}

bool MakesDynamicShape(const Graph& graph, const Node& node) {
  const auto is_static = [&](ValueId id) { return id == kNoValue || graph.value(id).abstract.shape.is_static(); };
  return std::ranges::all_of(node.Operands(), is_static) && !std::ranges::all_of(node.outputs, is_static);
}

// The graph's inputs that a value is computed from, and the single integers that it is combined with on the way.
// A setting is only a few nodes away, so there are none for a value that takes many.
void CollectSources(const Graph& graph, ValueId value, std::set<ValueId>& inputs, std::set<int64_t>& numbers) {
  constexpr int kMostValues = 256;
  int met = 0;
  ValueIds sources = {value};
  for (const NodeId id :
       NodesBehind(graph, {graph.value(value).producer}, [&](ValueId) { return ++met > kMostValues; })) {
    std::ranges::copy(graph.node(id).Operands(), std::back_inserter(sources));
  }
  for (const ValueId id : met > kMostValues ? ValueIds() : sources) {
    const GraphValue& each = graph.value(id);
    if (const std::optional<Ints> ints = each.abstract.ints(); ints && ints->size() == 1) numbers.insert(ints->front());
    if (each.producer == kNoNode && !each.abstract.constant) inputs.insert(id);
  }
}

}  // namespace

std::vector<Cause> RootCauses(const Rewritten& rewritten, const Target& target, const RuleRegistry& rules) {
  const Graph& graph = rewritten.model.graph;
  const Labels blocked = BlockedLabels(rewritten);
  std::map<std::string, const Decision*> decisions;
  for (const Decision& decision : rewritten.decisions) {
    if (decision.outcome == Decision::Outcome::kBlocked) decisions.emplace(decision.node, &decision);
  }
  std::vector<Cause> causes;
  std::map<std::string, int> by_op;
  const auto own_cause = [&](const Decision& root, bool is_blocked) {
    const auto [entry, added] = by_op.try_emplace(root.op, static_cast<int>(causes.size()));
    if (added) {
      causes.push_back({Format("{} is {}, at '{}': {}", root.op, is_blocked ? "blocked" : "the cause", root.node,
                               root.why_illegal)});
    }
    if (added && is_blocked) causes.back().root = root;
    return entry->second;
  };
  // By value: the cause for which its shape, or the sizes that it holds, are not known.
  std::vector<int> unsettled_by(graph.value_count(), kNoCause);
  for (const Node& node : graph.nodes()) {
    int cause = kNoCause;
    for (const ValueId operand : node.Operands()) cause = cause == kNoCause ? unsettled_by[operand] : cause;
    const bool is_consequence =
        cause != kNoCause && (node.op.HasSubgraphs() || NeedsOnlyShapes(graph, node, target, rules));
    const Strings labels = LabelsWithin(graph, node, blocked);
    for (const std::string& label : labels) {
      if (!is_consequence) cause = own_cause(*decisions.at(label), true);
      causes[cause].nodes.push_back(label);
    }
    if (cause == kNoCause && MakesDynamicShape(graph, node)) {
      cause = own_cause({graph.Label(node), node.op.name(), "the shape of its result depends on the data"}, false);
    }
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      const Abstract& value = graph.value(output).abstract;
      if (!value.shape.is_static() || value.dtype == DType::kUnknown || (!IsFloat(value.dtype) && IsSmall(value))) {
        unsettled_by[output] = cause;
      }
    }
  }
  std::erase_if(causes, [](const Cause& cause) { return cause.nodes.empty(); });
  std::ranges::stable_sort(causes, std::greater(), [](const Cause& cause) { return cause.nodes.size(); });
  return causes;
}

std::vector<InputValue> BranchSettings(const Graph& graph, const Labels& blocked) {
  constexpr size_t kMostSettings = 8;
  std::vector<InputValue> settings;
  std::set<ValueId> tried;
  for (const Node& node : graph.nodes()) {
    if (node.op.name() != "If" || LabelsWithin(graph, node, blocked).empty()) continue;
    std::set<ValueId> inputs;
    std::set<int64_t> numbers;
    CollectSources(graph, node.inputs[0], inputs, numbers);
    if (inputs.size() != 1 || !tried.insert(*inputs.begin()).second) continue;
    const GraphValue& input = graph.value(*inputs.begin());
    if (!IsSmall(input.abstract) || IsFloat(input.abstract.dtype)) continue;
    Strings texts = {"true", "false"};
    if (input.abstract.dtype != DType::kBool) {
      numbers.insert({0, 1});
      texts.clear();
      for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) texts.push_back(Format("{}", *number));
    }
    for (std::string& text : texts) settings.push_back({.name = input.name, .text = std::move(text)});
  }
  settings.resize(std::min(settings.size(), kMostSettings));
  return settings;
}

std::vector<const GraphInput*> SettingsOf(const Graph& graph, const Labels& labels) {
  std::set<ValueId> operands;
  for (const Node& node : graph.nodes()) {
    if (!labels.contains(graph.Label(node)) || node.inputs.empty()) continue;
    operands.insert(node.inputs.begin() + (node.op.HasSubgraphs() ? 0 : 1), node.inputs.end());
  }
  std::vector<const GraphInput*> settings;
  for (const GraphInput& input : graph.inputs) {
    if (operands.contains(input.value) && (IsSmall(graph.value(input.value).abstract) || input.default_value)) {
      settings.push_back(&input);
    }
  }
  return settings;
}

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
    if (!LabelsWithin(graph, node, blocked).empty() || uses(lost)) {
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
  Strings names;
  for (const ValueId value : frontier) names.push_back(graph.value(value).name);
  return names;
}

}  // namespace opexpand::inline internal
