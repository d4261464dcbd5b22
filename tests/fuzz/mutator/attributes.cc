// Changes, adds and drops attributes.
#include <array>

#include "tests/fuzz/mutator/mutations.h"
#include "tests/support/support.h"

namespace opexpand::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::NodeProto;

void ChangeValue(AttributeProto& attribute) {
  switch (attribute.type()) {
    case AttributeProto::INT: return attribute.set_i(OneIn(4) ? AnyDType() : AnyInt());
    case AttributeProto::FLOAT: return attribute.set_f(AnyFloat());
    case AttributeProto::STRING: return attribute.set_s(AnyWord(attribute.s()));
    case AttributeProto::INTS: return ChangeList(*attribute.mutable_ints(), [&] { return AnyInt(); });
    case AttributeProto::FLOATS: return ChangeList(*attribute.mutable_floats(), [&] { return AnyFloat(); });
    case AttributeProto::STRINGS: return ChangeList(*attribute.mutable_strings(), [&] { return AnyWord(""); });
    case AttributeProto::TENSOR:
      if (OneIn(4) || !attribute.has_t()) attribute.mutable_t()->set_data_type(AnyDType());
      return ChangeTensor(*attribute.mutable_t());
    default: return;
  }
}

}  // namespace

void SetAttribute(NodeProto& node, const std::string& name, AttributeProto::AttributeType type) {
  const auto found = std::ranges::find(*node.mutable_attribute(), name, [](const auto& each) { return each.name(); });
  if (found != node.mutable_attribute()->end()) return ChangeValue(*found);
  AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  for (int count = type == AttributeProto::INTS ? Below(5) : 0; count > 0; --count) attribute.add_ints(1);
  ChangeValue(attribute);
}

void ChangeAttribute(const Site& site) {
  auto& attributes = *AnyNode(site).mutable_attribute();
  if (attributes.empty()) return;
  if (OneIn(8)) {
    attributes.erase(attributes.begin() + Below(attributes.size()));
  } else if (OneIn(30)) {
    Pick(attributes).set_type(static_cast<AttributeProto::AttributeType>(Below(AttributeProto::TYPE_PROTOS)));
  } else {
    ChangeValue(Pick(attributes));
  }
}

void AddAttribute(const Site& site) {
  // In the order of AttributeKind.
  constexpr std::array kTypes = {AttributeProto::INT,    AttributeProto::FLOAT,   AttributeProto::STRING,
                                 AttributeProto::TENSOR, AttributeProto::GRAPH,   AttributeProto::INTS,
                                 AttributeProto::FLOATS, AttributeProto::STRINGS, AttributeProto::TYPE_PROTO};
  NodeProto& node = AnyNode(site);
  std::vector<std::pair<std::string, AttributeProto::AttributeType>> choices;
  for (const onnx::OpSchema& schema : Schemas()) {
    if (schema.Name() != node.op_type()) continue;
    for (const auto& [name, attribute] : schema.attributes()) choices.emplace_back(name, attribute.type);
  }
  if (const auto op = test::SharedToolkit().ops().Find(node.domain() + "." + node.op_type())) {
    for (const AttributeSpec& spec : op->attributes) {
      choices.emplace_back(spec.name, kTypes[static_cast<int>(spec.kind)]);
    }
  }
  if (choices.empty()) return;
  const auto& [name, type] = Pick(choices);
  SetAttribute(node, name, type);
}

}  // namespace opexpand::fuzz
