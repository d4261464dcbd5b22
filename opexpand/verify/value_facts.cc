#include "opexpand/verify/value_facts.h"

#include <algorithm>

#include "opexpand/infer/expander_infer.h"
#include "opexpand/ir/error.h"
#include "opexpand/ops/queries.h"
#include "opexpand/verify/seeding.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

// A branch that is never taken need not be valid, and must not hide what follows it.
void InferWhatItCan(Graph& graph, const ExpanderInfer& infer) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    const auto attempt = [](const std::function<void()>& step) {
      try {
        step();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its results stay unknown.
      }
    };
    attempt([&] { InferNode(graph, id, infer); });
    for (const auto& [name, attribute] : Attributes(node.op.attributes())) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      attempt([&] {
        Graph body = BindSubgraph(graph.CallOf(node), name, infer);
        InferWhatItCan(body, infer);
        node.op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
      });
    }
  }
}

void TraceForwards(const Node& node, std::vector<ValueFact>& facts) {
  ValueFact traced = {.from_data = node.op.effect() == Effect::kRandom, .from_layout = true};
  for (const ValueId operand : node.Operands()) {
    if (node.op.Is(kReadsOnlyShape) || !facts[operand].from_data) continue;
    traced.from_data = true;
    traced.from_layout &= facts[operand].from_layout;
  }
  for (const ValueId output : node.outputs) {
    if (output != kNoValue) facts[output] = traced;
  }
}

bool TakesAnyInteger(const Call& call, size_t input) {
  const Operation& op = call.op;
  if (op.Is(kReadsOnlyShape) || (op.HasSubgraphs() && call.Input(input).dtype == DType::kBool)) return true;
  const bool is_plain =
      op.Is(kElementwise) || op.Is(kMovesData) || op.Is(kReduces) || op.Is(kSelects) || op.Is(kWrapsAround);
  return BitWidth(call.Input(input).dtype) == 8 || (is_plain && input < DataInputCount(call));
}

void TraceBackwards(const Graph& graph, const Node& node, std::vector<ValueFact>& facts) {
  const Call call = graph.CallOf(node);
  const auto is_parameter = [&](ValueId output) { return output != kNoValue && facts[output].is_parameter; };
  const bool leads_to_one = std::ranges::any_of(node.outputs, is_parameter) && !node.op.Is(kReadsOnlyShape);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!call.Has(i)) continue;
    ValueFact& fact = facts[node.inputs[i]];
    const bool is_integer = IsInteger(call.Input(i).dtype);
    const bool gives_shape = std::ranges::count(node.op.traits().shape_inputs, i) > 0 &&
                             (is_integer || !node.op.Is(kDiscontinuous)) && call.Input(i).dtype != DType::kBool;
    const bool is_scale = node.op.traits().byte_weights && i > 0 && IsFloat(call.Input(i).dtype);
    fact.is_parameter |= gives_shape || is_scale || (is_integer && !TakesAnyInteger(call, i)) ||
                         (leads_to_one && (is_integer || !fact.from_data));
  }
}

}  // namespace

ValueFacts::ValueFacts(Graph graph, const Feeds& frozen_inputs, const Context& context) : ops_(context.ops) {
  std::vector<ValueFact> facts(graph.value_count(), {.from_data = false});
  for (const GraphInput& input : graph.inputs) {
    GraphValue& value = graph.value(input.value);
    if (const auto frozen = frozen_inputs.find(value.name); frozen != frozen_inputs.end()) {
      value.abstract = Abstract::Of(frozen->second);
    }
    facts[input.value] = {.from_data = !value.abstract.constant, .from_layout = DescribesLayout(value)};
  }
  InferWhatItCan(graph, context.infer);
  Collect(graph, facts);
  for (const GraphOutput& output : graph.outputs) {
    ValueFact& fact = facts_[output.name] = facts[output.value];
    if (fact.type.dtype == DType::kUnknown) fact.type = output.declared;
  }
}

void ValueFacts::Collect(const Graph& graph, std::vector<ValueFact>& facts) {
  for (const Node& node : graph.nodes()) TraceForwards(node, facts);
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph.node(id);
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      const Graph& body = node.op.GraphAttr(name);
      std::vector<ValueFact> inner(body.value_count(), {.from_data = false});
      for (const GraphInput& input : body.inputs) inner[input.value].from_data = true;
      for (size_t i = 0; i < body.captures.size(); ++i) inner[body.captures[i]] = facts[node.captures[i]];
      Collect(body, inner);
      for (size_t i = 0; i < body.captures.size(); ++i) {
        facts[node.captures[i]].is_parameter |= inner[body.captures[i]].is_parameter;
      }
    }
    TraceBackwards(graph, node, facts);
  }
  std::vector<bool> is_capture(graph.value_count());
  for (const ValueId capture : graph.captures) is_capture[capture] = true;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Abstract& abstract = graph.value(id).abstract;
    facts[id].type = {.dtype = abstract.dtype, .shape = abstract.shape, .elements = abstract.elements};
    if (is_capture[id]) continue;
    // Two branches may each have a value of one name.
    const auto [entry, added] = facts_.try_emplace(graph.value(id).name, facts[id]);
    Abstract& type = entry->second.type;
    if (!added) {
      type = {.dtype = type.dtype == abstract.dtype ? type.dtype : DType::kUnknown,
              .shape = Either(type.shape, abstract.shape)};
    }
  }
}

const ValueFact& ValueFacts::operator[](const std::string& name) const {
  static const ValueFact kUnknown;
  const auto found = facts_.find(name);
  return found == facts_.end() ? kUnknown : found->second;
}

}  // namespace opexpand::inline internal
