// The path that every node takes: constants for scalars, casts, inference, simplification.
#include "opexpand/emitter/emitter.h"

#include <algorithm>

#include "opexpand/emitter/scalar.h"
#include "opexpand/emitter/scope.h"
#include "opexpand/emitter/simplify.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/limits.h"
#include "opexpand/ir/order.h"

namespace opexpand {
namespace {

bool IsScalar(const Operand& operand) { return operand.kind != Operand::Kind::kValue; }

// Stands for an output that is yet to be inferred.
const Abstract* Pending() {
  static const Abstract kUnknown;
  return &kUnknown;
}

// The dtype of each input once its group agrees, scalars included.
std::vector<DType> InputTypes(const Operation& op, std::span<const Operand> inputs) {
  Call call{op};
  for (const Operand& input : inputs) call.inputs.push_back(input.value.present() ? &input.value.abstract() : nullptr);
  std::vector<DType> dtypes = CommonInputTypes(call);
  const OpSignature& signature = op.signature();
  const auto group_of = [&](size_t i) { return signature.InputAt(i) ? signature.InputAt(i)->group : std::string(); };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsScalar(inputs[i])) continue;
    const std::string group = group_of(i);
    std::vector<size_t> members;
    DType beside = DType::kUnknown;
    for (size_t j = 0; j < inputs.size(); ++j) {
      if (j != i && (group.empty() || group_of(j) != group)) continue;
      members.push_back(j);
      if (dtypes[j] != DType::kUnknown) beside = dtypes[j];
      if (inputs[j].value.present()) inputs[j].value.dtype();  // Declines: the scalar's type would be a guess.
    }
    // Alone in its group, like the exponent of a Pow, a scalar follows the first input where the signature allows.
    const DTypeSet allowed = signature.TypesOf(group);
    if (beside == DType::kUnknown && allowed.contains(dtypes[0])) beside = dtypes[0];
    if (const auto only = allowed.ToVector(); beside == DType::kUnknown && only.size() == 1) beside = only[0];
    for (const size_t member : members) dtypes[member] = ScalarType(inputs[i], beside);
  }
  return dtypes;
}

}  // namespace

Emitter::Emitter(const OpRegistry& ops, const ExpanderInfer& infer) : ops_(ops), infer_(infer) {
  scopes_.push_back(std::make_unique<Scope>(scopes_opened_++));
}

Emitter::~Emitter() = default;

Emitter::Scope& Emitter::ScopeOf(Value value) const {
  const auto scope = std::ranges::find(scopes_, value.scope_, &Scope::serial);
  if (value.emitter_ != this || scope == scopes_.end()) Decline("uses a value outside the graph that it belongs to");
  return **scope;
}

Value Emitter::Wrap(ValueId id) { return id == kNoValue ? Value() : Value(this, scopes_.back()->serial(), id); }

ValueId Emitter::Resolve(Value value) {
  if (!value.present()) return kNoValue;
  Scope& scope = *scopes_.back();
  if (&ScopeOf(value) == &scope) return value.id_;
  const Abstract& abstract = AbstractOf(value);
  if (abstract.constant && abstract.CanCarryElements()) return scope.Constant(abstract.constant);
  const auto index =
      std::ranges::find_if(scope.captured(), [&](Value each) { return each.SameAs(value); }) - scope.captured().begin();
  if (index == std::ssize(scope.captured())) {
    scope.captured().push_back(value);
    scope.graph().captures.push_back(scope.graph().AddValue({.abstract = abstract}));
  }
  return scope.graph().captures[index];
}

const Abstract& Emitter::AbstractOf(Value value) const { return infer_.GetAbstract(ScopeOf(value).graph(), value.id_); }

std::string Emitter::Describe(Value value) const {
  const Graph& graph = ScopeOf(value).graph();
  const GraphValue& described = graph.value(value.id_);
  if (!described.name.empty()) return Format("'{}'", described.name);
  return described.producer == kNoNode ? "an input" : "the output of " + graph.node(described.producer).op.name();
}

Value Emitter::Input(std::string name, Abstract type) {
  return Wrap(scopes_.back()->graph().AddInput(std::move(name), std::move(type)));
}

Graph Emitter::Finish(const Values& results, const Strings& names) {
  Graph& graph = scopes_.back()->graph();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].present()) Decline("result {} is absent", i);
    graph.AddOutput(Resolve(results[i]), i < names.size() ? names[i] : "");
  }
  return OrderFromResults(std::move(graph));
}

Value Emitter::Constant(const Tensor& tensor) { return Wrap(scopes_.back()->Constant(tensor)); }

Value Emitter::Cast(Operand x, DType dtype) {
  if (IsScalar(x)) return Constant(ScalarTensor(x, dtype));
  return x.value.abstract().dtype == dtype ? x.value : Emit("Cast", {x}, {{"to", dtype}});
}

Value Emitter::Emit(std::string_view op, std::initializer_list<Operand> inputs, Attributes attributes) {
  return EmitMany(op, inputs, std::move(attributes), 1)[0];
}

Value Emitter::Emit(std::string_view op, const Values& inputs, Attributes attributes) {
  return EmitMany(op, inputs, std::move(attributes), 1)[0];
}

Values Emitter::EmitMany(std::string_view op, std::initializer_list<Operand> inputs, Attributes attributes,
                         size_t outputs) {
  return Emit(Operation(ops_.Get(op), std::move(attributes)), inputs, {}, outputs);
}

Values Emitter::EmitMany(std::string_view op, const Values& inputs, Attributes attributes, size_t outputs) {
  return Emit(Operation(ops_.Get(op), std::move(attributes)), IntList(inputs).items, {}, outputs);
}

Values Emitter::Emit(const Operation& op, std::span<const Operand> inputs, const Values& captures, size_t outputs) {
  Scope& scope = *scopes_.back();
  const Graph& graph = scope.graph();
  if (graph.node_count() + outputs > limits::kNodesPerExpansion) {
    ThrowUnsupported("emits more than {} nodes", limits::kNodesPerExpansion);
  }
  while (!inputs.empty() && !IsScalar(inputs.back()) && !inputs.back().value.present()) {
    inputs = inputs.first(inputs.size() - 1);
  }
  Node node{.op = op};
  const std::vector<DType> dtypes = InputTypes(op, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value value = inputs[i].value;
    const bool typed = IsScalar(inputs[i]) || (value.present() && value.abstract().dtype != DType::kUnknown);
    node.inputs.push_back(Resolve(typed && dtypes[i] != DType::kUnknown ? Cast(inputs[i], dtypes[i]) : value));
  }
  for (const Value capture : captures) node.captures.push_back(Resolve(capture));

  const auto call_of = [&] {
    Call call = graph.CallOf(node);
    call.outputs.assign(outputs, Pending());
    return call;
  };
  WithContext([&] { return op.name(); }, [&] { CheckArityAndAttributes(call_of()); });
  // Inferred before a producer is skipped, so that an error shows what the rule wrote.
  Abstracts abstracts = infer_.Infer(call_of());
  if (abstracts.size() < outputs) {
    ThrowUnsupported("{}: inference gave {} of {} outputs", op.name(), abstracts.size(), outputs);
  }
  if (std::optional<Node> shorter = SkippingProducer(node, graph)) node = *std::move(shorter);

  if (outputs == 1 && op.effect() == Effect::kPure) {
    Call call = call_of();
    call.outputs = {abstracts.data()};
    if (const Tensor contents = KnownContents(abstracts[0])) return Constant(contents);
    if (const auto passed = PassedInput(call)) return Wrap(node.inputs[*passed]);
  }

  node.outputs.assign(outputs, 0);
  const ValueIds* results = scope.FindTwin(node);
  if (results == nullptr) {
    std::vector<GraphValue> values;
    for (Abstract& abstract : abstracts) values.push_back({.abstract = std::move(abstract)});
    results = &scope.Append(std::move(node), std::move(values));
  }
  Values wrapped;
  for (const ValueId id : *results) wrapped.push_back(Wrap(id));
  return wrapped;
}

Values Emitter::Inline(const Graph& graph, const Values& inputs, const Values& captures) {
  if (inputs.size() != graph.inputs.size() || captures.size() < graph.captures.size()) {
    ThrowInvalid("graph '{}' takes {} inputs, not {}", graph.name, graph.inputs.size(), inputs.size());
  }
  Values mapped(graph.values().size());
  for (size_t i = 0; i < inputs.size(); ++i) mapped[graph.inputs[i].value] = inputs[i];
  for (size_t i = 0; i < graph.captures.size(); ++i) mapped[graph.captures[i]] = captures[i];
  const auto map = [&](const ValueIds& ids) {
    Values values;
    for (const ValueId id : ids) {
      const bool initializer = id != kNoValue && !mapped[id].present() && graph.value(id).abstract.constant;
      values.push_back(initializer      ? Constant(graph.value(id).abstract.constant)
                       : id == kNoValue ? Value()
                                        : mapped[id]);
    }
    return values;
  };
  for (const Node& node : graph.nodes()) {
    const Values results = Emit(node.op, IntList(map(node.inputs)).items, map(node.captures), node.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != kNoValue) mapped[node.outputs[i]] = results[i];
    }
  }
  ValueIds outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(output.value);
  return map(outputs);
}

}  // namespace opexpand
