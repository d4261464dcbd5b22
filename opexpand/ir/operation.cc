#include "opexpand/ir/operation.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/graph.h"

namespace opexpand {
namespace {

void CheckArity(const std::vector<Parameter>& parameters, const std::vector<const Abstract*>& given, const char* kind) {
  const bool variadic = !parameters.empty() && parameters.back().arity == Arity::kVariadic;
  if (!variadic && given.size() > parameters.size()) {
    ThrowInvalid("has {} {}s, but takes at most {}", given.size(), kind, parameters.size());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].arity == Arity::kRequired && (i >= given.size() || given[i] == nullptr)) {
      ThrowInvalid("lacks {} {} ('{}')", kind, i, parameters[i].name);
    }
  }
}

}  // namespace

const Attribute* Operation::Find(std::string_view attribute) const {
  if (const Attribute* given = attributes_.Find(attribute)) return given;
  const AttributeSpec* spec = signature_->FindAttribute(attribute);
  return spec != nullptr && spec->default_value ? &*spec->default_value : nullptr;
}

template <class T>
const T& Operation::Get(std::string_view attribute) const {
  const Attribute* found = Find(attribute);
  if (found == nullptr) ThrowInvalid("lacks attribute '{}'", attribute);
  if (found->As<T>() == nullptr) {
    ThrowInvalid("attribute '{}' is {}, not {}", attribute, found->kind(), Attribute(Attribute::Variant(T{})).kind());
  }
  return *found->As<T>();
}

int64_t Operation::Int(std::string_view attribute) const { return Get<int64_t>(attribute); }
float Operation::Float(std::string_view attribute) const { return Get<float>(attribute); }
const std::string& Operation::String(std::string_view attribute) const { return Get<std::string>(attribute); }
const Tensor& Operation::TensorAttr(std::string_view attribute) const { return Get<Tensor>(attribute); }
const Graph& Operation::GraphAttr(std::string_view attribute) const { return *Get<Subgraph>(attribute); }
const Ints& Operation::IntList(std::string_view attribute) const { return Get<Ints>(attribute); }
const Floats& Operation::FloatList(std::string_view attribute) const { return Get<Floats>(attribute); }
const Strings& Operation::StringList(std::string_view attribute) const { return Get<Strings>(attribute); }

int64_t Operation::IntOr(std::string_view attribute, int64_t fallback) const {
  return HasAttr(attribute) ? Int(attribute) : fallback;
}

Ints Operation::IntListOr(std::string_view attribute, Ints fallback) const {
  if (HasAttr(attribute)) return IntList(attribute);
  return fallback;
}

bool Operation::HasSubgraphs() const {
  return std::ranges::any_of(attributes_,
                             [](const auto& entry) { return entry.second.kind() == AttributeKind::kGraph; });
}

Effect Operation::effect() const {
  Effect strongest = signature_->effect;
  for (const auto& [name, attribute] : attributes_) {
    if (attribute.kind() != AttributeKind::kGraph) continue;
    for (const Node& node : GraphAttr(name).nodes()) {
      const Effect inner = node.op.effect();
      if (inner == Effect::kOrdered) return inner;
      if (strongest == Effect::kPure) strongest = inner;
    }
  }
  return strongest;
}

const Abstract& Call::Input(size_t index) const {
  if (!Has(index)) ThrowInvalid("lacks input {}", index);
  return *inputs[index];
}

const Abstract& Call::Output(size_t index) const {
  if (!HasOutput(index)) ThrowInvalid("lacks output {}", index);
  return *outputs[index];
}

void CheckArityAndAttributes(const Call& call) {
  const OpSignature& signature = call.op.signature();
  if (!signature.declared()) return;
  CheckArity(signature.inputs, call.inputs, "input");
  CheckArity(signature.outputs, call.outputs, "output");
  for (const auto& [name, attribute] : call.op.attributes()) {
    const AttributeSpec* spec = signature.FindAttribute(name);
    // An attribute that a rule never heard of may change the op's meaning, so it can't be ignored.
    if (spec == nullptr) {
      Throw(signature.standard ? ErrorKind::kInvalid : ErrorKind::kUnsupported, "has the unknown attribute '{}'",
            fmt::make_format_args(name));
    }
    if (spec->kind != attribute.kind()) {
      ThrowInvalid("attribute '{}' is {}, not {}", name, attribute.kind(), spec->kind);
    }
  }
  for (const AttributeSpec& spec : signature.attributes) {
    if (spec.required && !call.op.HasAttr(spec.name)) ThrowInvalid("lacks attribute '{}'", spec.name);
  }
}

std::string ToString(const Call& call) {
  Strings inputs;
  for (const Abstract* input : call.inputs) inputs.push_back(input != nullptr ? ToString(*input) : "none");
  return Format("{}({})", call.op.name(), Join(inputs));
}

}  // namespace opexpand
