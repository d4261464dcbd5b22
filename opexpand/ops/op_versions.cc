#include "opexpand/ops/op_versions.h"

#include <algorithm>
#include <unordered_map>

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include "opexpand/ir/model.h"
#include "opexpand/ops/onnx_ops.h"
#include "opexpand/ops/onnx_traits.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {
namespace {

using onnx::OpSchema;

AllowedTypes AllowedBy(const OpSchema::FormalParameter& formal) {
  constexpr std::string_view kTensor = "tensor(";
  AllowedTypes allowed;
  for (const std::string* type : formal.GetTypes()) {
    allowed.sequences |= type->starts_with("seq(");
    allowed.optionals |= type->starts_with("optional(");
    if (!type->starts_with(kTensor)) continue;
    const std::string element = type->substr(kTensor.size(), type->size() - kTensor.size() - 1);
    allowed.tensors = allowed.tensors | DTypeSet{DTypeFromNumber(onnx::PrimitiveTypeNameMap::Lookup(element))};
  }
  return allowed;
}

Arity ArityOf(const OpSchema::FormalParameter& formal) {
  if (formal.GetOption() == OpSchema::Variadic) return Arity::kVariadic;
  return formal.GetOption() == OpSchema::Optional ? Arity::kOptional : Arity::kRequired;
}

// Appends to `parameters`, which is the signature's inputs or outputs.
std::vector<AllowedTypes> AddParameters(const std::vector<OpSchema::FormalParameter>& formals, OpSignature& signature,
                                        std::vector<Parameter>& parameters) {
  std::vector<AllowedTypes> all;
  for (const OpSchema::FormalParameter& formal : formals) {
    const Arity arity = ArityOf(formal);
    const std::string group = arity == Arity::kVariadic && !formal.GetIsHomogeneous() ? "" : formal.GetTypeStr();
    parameters.push_back({formal.GetName(), group, arity});
    AllowedTypes& allowed = all.emplace_back(AllowedBy(formal));
    if (group.empty()) continue;
    if (!allowed.tensors.empty()) signature.Types(group, allowed.tensors);
    const auto first = std::ranges::find(signature.inputs, group, &Parameter::group);
    if (first != signature.inputs.end()) allowed.tied_to = static_cast<int>(first - signature.inputs.begin());
  }
  return all;
}

OpVersion VersionOf(const OpSchema& schema, const std::string& name) {
  const auto signature = std::make_shared<OpSignature>(OpSignature{
      .name = name,
      .domain = schema.domain(),
      .standard = true,
  });
  AddOnnxTraits(*signature);
  for (const auto& [attribute, formal] : schema.attributes()) {
    AttributeSpec spec{.name = attribute, .kind = KindOf(formal.type), .required = formal.required};
    if (formal.default_value.has_type()) spec.default_value = ReadPlainAttribute(formal.default_value);
    signature->attributes.push_back(std::move(spec));
  }
  std::ranges::sort(signature->attributes, {}, &AttributeSpec::name);
  return {.since = schema.SinceVersion(),
          .deprecated = schema.Deprecated(),
          .signature = signature,
          .inputs = AddParameters(schema.inputs(), *signature, signature->inputs),
          .outputs = AddParameters(schema.outputs(), *signature, signature->outputs),
          .schema = &schema};
}

// A later version may have dropped types.
void KeepTypes(const OpSignature& older, OpSignature& signature) {
  for (auto& [group, types] : signature.group_types) {
    if (older.group_types.contains(group)) types = types | older.TypesOf(group);
  }
}

const std::unordered_map<std::string, OpHistory>& Histories() {
  static const auto kHistories = [] {
    std::unordered_map<std::string, OpHistory> histories;
    for (const OpSchema& op : onnx::OpSchemaRegistry::get_all_schemas()) {
      const std::string name = op.domain().empty() ? op.Name() : op.domain() + "." + op.Name();
      std::vector<OpVersion>& versions = histories[name].versions;
      for (int opset = op.SinceVersion();
           const auto* schema = onnx::OpSchemaRegistry::Schema(op.Name(), opset, op.domain());
           opset = schema->SinceVersion() - 1) {
        versions.push_back(VersionOf(*schema, name));
      }
    }
    return histories;
  }();
  return kHistories;
}

}  // namespace

const OpVersion* OpHistory::At(int opset) const {
  const auto found =
      std::ranges::find_if(versions, [opset](const OpVersion& version) { return version.since <= opset; });
  return found == versions.end() ? nullptr : &*found;
}

const OpHistory* FindOpHistory(const std::string& name) {
  const auto found = Histories().find(name);
  return found == Histories().end() ? nullptr : &found->second;
}

void DeclareOnnxOps(OpRegistry& ops) {
  for (const auto& [name, history] : Histories()) {
    OpSignature& signature = ops.Declare(name) = *history.newest().signature;
    if (const OpVersion* base = history.At(kBaseOpset)) KeepTypes(*base->signature, signature);
    if (name == "Softmax" || name == "LogSoftmax" || name == "Hardmax") signature.Attr("flatten", 0);
    if (name == "AveragePool") signature.Attr("count_overhang", 0).Attr("before_19", 0);
    if (name == "Gemm") signature.Attr("any_rank", 0);
    if (name == "Reshape") signature.Attr("zeros_agree", 0);
    if (name == "GroupNormalization") signature.Attr("per_group", 0);
    if (name == "HammingWindow") {
      std::ranges::find(signature.attributes, "alpha", &AttributeSpec::name)->default_value = 25.0 / 46;
      std::ranges::find(signature.attributes, "beta", &AttributeSpec::name)->default_value = 21.0 / 46;
    }
  }
}

}  // namespace opexpand::inline internal
