// What an op takes and gives, in its one canonical form, and the registry that holds those signatures.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/ir/attribute.h"
#include "opexpand/ir/traits.h"

namespace opexpand {

// Only pure ops are folded or merged. Ordered ops are also never dropped, and keep their order.
enum class Effect { kPure, kRandom, kOrdered, kUnknown };

enum class Arity { kRequired, kOptional, kVariadic };

struct Parameter {
  std::string name;
  std::string group;  // Parameters of one group share a dtype. Empty: no constraint.
  Arity arity = Arity::kRequired;
};

struct AttributeSpec {
  std::string name;
  AttributeKind kind;
  std::optional<Attribute> default_value;
  bool required = false;
};

struct OpSignature {
  std::string name;    // "Add", or with its domain: "com.microsoft.FastGelu".
  std::string domain;  // Empty for ONNX's default domain.
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  std::map<std::string, DTypeSet, std::less<>> group_types;  // A group that is not listed takes any type.
  std::vector<AttributeSpec> attributes;
  Effect effect = Effect::kPure;
  bool standard = false;  // Defined by ONNX.
  OpTraits traits;
  // Of a stand-in for a declared op: what the node has that the declaration lacks.
  std::string unknown_part;

  // The stand-in for an op that nobody declared: any inputs, outputs and attributes, and an unknown effect.
  static std::shared_ptr<const OpSignature> Undeclared(std::string_view domain, std::string_view type);

  bool declared() const { return effect != Effect::kUnknown; }
  // The name without the domain.
  std::string_view type() const { return std::string_view(name).substr(domain.empty() ? 0 : domain.size() + 1); }
  // Null past the end, unless the last parameter is variadic.
  const Parameter* InputAt(size_t index) const;
  const Parameter* OutputAt(size_t index) const;
  DTypeSet TypesOf(std::string_view group) const;
  const AttributeSpec* FindAttribute(std::string_view attribute) const;

  // For declaring: ops.Declare("com.example.Snake").Input("x").Input("alpha").Output("y").Types("T", kFloatTypes).
  OpSignature& Input(std::string parameter, std::string group = "T", Arity arity = Arity::kRequired);
  OpSignature& OptionalInput(std::string parameter, std::string group = "T");
  OpSignature& Output(std::string parameter, std::string group = "T", Arity arity = Arity::kRequired);
  OpSignature& OptionalOutput(std::string parameter, std::string group = "T");
  OpSignature& Types(std::string group, DTypeSet dtypes);
  OpSignature& Attr(std::string attribute, Attribute default_value);
  OpSignature& OptionalAttr(std::string attribute, AttributeKind kind);
  OpSignature& RequiredAttr(std::string attribute, AttributeKind kind);
  OpSignature& WithEffect(Effect new_effect);
  // These fill `traits`. Inputs count from 0.
  OpSignature& Traits(std::initializer_list<OpTrait> added);
  OpSignature& Neutral(double second_input);
  OpSignature& ShapeInputs(std::vector<size_t> indices);
  OpSignature& ClampedInputs(std::vector<size_t> indices);
  OpSignature& Int64Inputs(std::vector<size_t> indices);
  OpSignature& LooksUp(size_t indices, size_t table);
  OpSignature& Latitude(std::string attribute, int64_t strictest);
  OpSignature& MultipliesBytes(size_t weights, size_t zero_point);
  OpSignature& CoordinateInputs(std::vector<size_t> indices);
  OpSignature& Degree(double power);
  OpSignature& Bounds(IntervalFunction function);
};

class OpRegistry {
 public:
  // What precedes the last dot is the domain. Throws if the name is taken.
  OpSignature& Declare(std::string_view name);

  // The op may be declared once more, and that declaration takes its place. `on_replaced` is called then.
  void MakeProvisional(const std::string& name, std::function<void()> on_replaced);

  // Null if the op is not declared.
  std::shared_ptr<const OpSignature> Find(std::string_view name) const;
  // Throws, suggesting the nearest name.
  std::shared_ptr<const OpSignature> Get(std::string_view name) const;
  // Sorted.
  Strings Names() const;

 private:
  std::map<std::string, std::shared_ptr<OpSignature>, std::less<>> signatures_;
  std::map<std::string, std::function<void()>, std::less<>> provisional_;
};

}  // namespace opexpand
