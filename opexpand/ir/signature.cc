#include "opexpand/ir/signature.h"

#include <algorithm>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

const Parameter* ParameterAt(const std::vector<Parameter>& parameters, size_t index) {
  if (index < parameters.size()) return &parameters[index];
  return !parameters.empty() && parameters.back().arity == Arity::kVariadic ? &parameters.back() : nullptr;
}

}  // namespace

std::shared_ptr<const OpSignature> OpSignature::Undeclared(std::string_view domain, std::string_view type) {
  return std::make_shared<const OpSignature>(OpSignature{
      .name = domain.empty() ? std::string(type) : Format("{}.{}", domain, type),
      .domain = std::string(domain),
      .effect = Effect::kUnknown,
  });
}

const Parameter* OpSignature::InputAt(size_t index) const { return ParameterAt(inputs, index); }
const Parameter* OpSignature::OutputAt(size_t index) const { return ParameterAt(outputs, index); }

DTypeSet OpSignature::TypesOf(std::string_view group) const {
  const auto found = group_types.find(group);
  return found == group_types.end() ? DTypeSet::All() : found->second;
}

const AttributeSpec* OpSignature::FindAttribute(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &AttributeSpec::name);
  return found == attributes.end() ? nullptr : &*found;
}

OpSignature& OpSignature::Input(std::string parameter, std::string group, Arity arity) {
  inputs.push_back({std::move(parameter), std::move(group), arity});
  return *this;
}

OpSignature& OpSignature::OptionalInput(std::string parameter, std::string group) {
  return Input(std::move(parameter), std::move(group), Arity::kOptional);
}

OpSignature& OpSignature::Output(std::string parameter, std::string group, Arity arity) {
  outputs.push_back({std::move(parameter), std::move(group), arity});
  return *this;
}

OpSignature& OpSignature::OptionalOutput(std::string parameter, std::string group) {
  return Output(std::move(parameter), std::move(group), Arity::kOptional);
}

OpSignature& OpSignature::Types(std::string group, DTypeSet dtypes) {
  group_types[std::move(group)] = dtypes;
  return *this;
}

OpSignature& OpSignature::Attr(std::string attribute, Attribute default_value) {
  attributes.push_back({std::move(attribute), default_value.kind(), std::move(default_value)});
  return *this;
}

OpSignature& OpSignature::OptionalAttr(std::string attribute, AttributeKind kind) {
  attributes.push_back({.name = std::move(attribute), .kind = kind});
  return *this;
}

OpSignature& OpSignature::RequiredAttr(std::string attribute, AttributeKind kind) {
  attributes.push_back({.name = std::move(attribute), .kind = kind, .required = true});
  return *this;
}

OpSignature& OpSignature::WithEffect(Effect new_effect) {
  effect = new_effect;
  return *this;
}

OpSignature& OpSignature::Traits(std::initializer_list<OpTrait> added) {
  traits.Add(added);
  return *this;
}

OpSignature& OpSignature::Neutral(double second_input) {
  traits.neutral = second_input;
  return *this;
}

OpSignature& OpSignature::ShapeInputs(std::vector<size_t> indices) {
  traits.shape_inputs = std::move(indices);
  return *this;
}

OpSignature& OpSignature::CoordinateInputs(std::vector<size_t> indices) {
  traits.coordinate_inputs = std::move(indices);
  return *this;
}

OpSignature& OpSignature::Degree(double power) {
  traits.degree = power;
  return *this;
}

OpSignature& OpSignature::Bounds(IntervalFunction function) {
  traits.interval = std::move(function);
  return *this;
}

OpSignature& OpSignature::ClampedInputs(std::vector<size_t> indices) {
  traits.clamped_inputs = std::move(indices);
  return *this;
}

OpSignature& OpSignature::Int64Inputs(std::vector<size_t> indices) {
  traits.int64_inputs = std::move(indices);
  return *this;
}

OpSignature& OpSignature::MultipliesBytes(size_t weights, size_t zero_point) {
  traits.byte_weights.push_back({weights, zero_point});
  return *this;
}

OpSignature& OpSignature::Latitude(std::string attribute, int64_t strictest) {
  traits.latitude = {std::move(attribute), strictest};
  return *this;
}

OpSignature& OpSignature::LooksUp(size_t indices, size_t table) {
  traits.lookups.push_back({indices, table});
  return *this;
}

void OpRegistry::MakeProvisional(const std::string& name, std::function<void()> on_replaced) {
  provisional_[name] = std::move(on_replaced);
}

OpSignature& OpRegistry::Declare(std::string_view name) {
  if (const auto found = provisional_.find(name); found != provisional_.end()) {
    found->second();
    signatures_.erase(found->first);
    provisional_.erase(found);
  }
  const auto [entry, added] = signatures_.try_emplace(std::string(name), std::make_shared<OpSignature>());
  if (!added) ThrowInvalid("op {} is declared twice", name);
  entry->second->name = name;
  if (const size_t dot = name.rfind('.'); dot != std::string_view::npos) entry->second->domain = name.substr(0, dot);
  return *entry->second;
}

std::shared_ptr<const OpSignature> OpRegistry::Find(std::string_view name) const {
  const auto found = signatures_.find(name);
  return found == signatures_.end() ? nullptr : found->second;
}

std::shared_ptr<const OpSignature> OpRegistry::Get(std::string_view name) const {
  auto signature = Find(name);
  if (!signature) ThrowInvalid("unknown op '{}'{}", name, DidYouMean(name, Names()));
  return signature;
}

Strings OpRegistry::Names() const {
  Strings names;
  for (const auto& [name, signature] : signatures_) names.push_back(name);
  return names;
}

}  // namespace opexpand
