#include "opexpand/ir/excerpt.h"

namespace opexpand::inline internal {

ValueId Excerpt::Adopt(ValueId id, GraphValue twin) {
  twin.producer = kNoNode;
  return twins_[id] = graph.AddValue(std::move(twin));
}

Node& Excerpt::Add(NodeId id) {
  Node node = whole_->node(id);
  for (ValueId& operand : node.inputs) operand = Read(operand);
  for (ValueId& operand : node.captures) operand = Read(operand);
  for (ValueId& output : node.outputs) {
    if (output == kNoValue) continue;
    const GraphValue& value = whole_->value(output);
    output = Has(output) ? graph.AddValue({}) : Adopt(output, result_ ? result_(value) : value);
  }
  return graph.node(graph.AddNode(std::move(node)));
}

}  // namespace opexpand::inline internal
