#include "opexpand/formats/extras.h"

#include "opexpand/formats/counts.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kSourceNodeKey = "opexpand.source_node";
constexpr std::string_view kSourceOpKey = "opexpand.source_op";
constexpr std::string_view kRuleKey = "opexpand.rule";
// Followed by a dim's name. The value is "MIN:MAX".
constexpr std::string_view kBoundsKey = "opexpand.bounds.";

bool IsOurs(std::string_view key) {
  return key == kSourceNodeKey || key == kSourceOpKey || key == kRuleKey || key.starts_with(kBoundsKey);
}

template <class To, class From>
To Annotations(const From& from) {
  To to;
  if (!from.doc_string().empty()) to.set_doc_string(from.doc_string());
  for (const auto& entry : from.metadata_props()) {
    if (!IsOurs(entry.key())) *to.add_metadata_props() = entry;
  }
  return to;
}

}  // namespace

Opaque ExtrasOf(const onnx::ModelProto& model) {
  auto extras = Annotations<onnx::ModelProto>(model);
  if (model.has_producer_name()) extras.set_producer_name(model.producer_name());
  if (model.has_producer_version()) extras.set_producer_version(model.producer_version());
  if (model.has_domain()) extras.set_domain(model.domain());
  if (model.has_model_version()) extras.set_model_version(model.model_version());
  *extras.mutable_training_info() = model.training_info();
  *extras.mutable_configuration() = model.configuration();
  return Pack(extras);
}

Opaque ExtrasOf(const onnx::GraphProto& graph) {
  auto extras = Annotations<onnx::GraphProto>(graph);
  *extras.mutable_quantization_annotation() = graph.quantization_annotation();
  return Pack(extras);
}

Opaque ExtrasOf(const onnx::NodeProto& node) {
  auto extras = Annotations<onnx::NodeProto>(node);
  if (!node.overload().empty()) extras.set_overload(node.overload());
  *extras.mutable_device_configurations() = node.device_configurations();
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.doc_string().empty()) continue;
    onnx::AttributeProto& kept = *extras.add_attribute();
    kept.set_name(attribute.name());
    kept.set_doc_string(attribute.doc_string());
  }
  return Pack(extras);
}

Opaque ExtrasOf(const onnx::ValueInfoProto& value) { return Pack(Annotations<onnx::ValueInfoProto>(value)); }
Opaque ExtrasOf(const onnx::TensorProto& initializer) { return Pack(Annotations<onnx::ValueInfoProto>(initializer)); }

void RestoreExtras(const Opaque& extras, onnx::TensorProto& initializer) {
  if (!extras) return;
  onnx::ValueInfoProto value;
  Unpack(extras, value);
  initializer.MergeFrom(Annotations<onnx::TensorProto>(value));
}

std::shared_ptr<const Origin> OriginOf(const onnx::NodeProto& node, const std::shared_ptr<const Origin>& previous) {
  std::string_view source_node;
  std::string_view source_op;
  std::string_view rule;
  for (const auto& entry : node.metadata_props()) {
    if (entry.key() == kSourceNodeKey) source_node = entry.value();
    if (entry.key() == kSourceOpKey) source_op = entry.value();
    if (entry.key() == kRuleKey) rule = entry.value();
  }
  if (source_node.empty() && source_op.empty() && rule.empty()) return nullptr;
  if (previous && previous->node == source_node && previous->op == source_op && previous->rule == rule) return previous;
  return std::make_shared<const Origin>(std::string(source_node), std::string(source_op), std::string(rule));
}

void RecordOrigin(const Origin& origin, onnx::NodeProto& node) {
  AddEntry(*node.mutable_metadata_props(), kSourceNodeKey, origin.node);
  AddEntry(*node.mutable_metadata_props(), kSourceOpKey, origin.op);
  AddEntry(*node.mutable_metadata_props(), kRuleKey, origin.rule);
}

NamedBounds BoundsOf(const onnx::ModelProto& model) {
  NamedBounds all;
  for (const auto& entry : model.metadata_props()) {
    if (!entry.key().starts_with(kBoundsKey)) continue;
    const auto range = ParseRange(entry.value());
    if (!range || range->first > range->second) {
      ThrowInvalid("metadata '{}' is '{}', not MIN:MAX", entry.key(), entry.value());
    }
    all[entry.key().substr(kBoundsKey.size())] = {range->first, range->second};
  }
  return all;
}

void RecordBounds(const NamedBounds& bounds, onnx::ModelProto& model) {
  for (const auto& [name, range] : bounds) {
    AddEntry(*model.mutable_metadata_props(), std::string(kBoundsKey) + name, Format("{}:{}", range.min, range.max));
  }
}

}  // namespace opexpand::inline internal
