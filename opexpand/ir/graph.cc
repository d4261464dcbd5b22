#include "opexpand/ir/graph.h"

#include "opexpand/ir/text.h"

namespace opexpand {

ValueIds Node::Operands() const {
  ValueIds operands = inputs;
  std::erase(operands, kNoValue);
  operands.insert(operands.end(), captures.begin(), captures.end());
  return operands;
}

ValueId Graph::AddValue(GraphValue value) {
  values_.push_back(std::move(value));
  return value_count() - 1;
}

ValueId Graph::AddInput(std::string input_name, Abstract type) {
  inputs.push_back({.value = AddValue({.name = std::move(input_name), .abstract = std::move(type)})});
  return inputs.back().value;
}

ValueId Graph::AddConstant(Tensor tensor, std::string constant_name) {
  return AddValue({.name = std::move(constant_name), .abstract = Abstract::Of(std::move(tensor))});
}

NodeId Graph::AddNode(Node node) {
  for (const ValueId output : node.outputs) {
    if (output != kNoValue) values_[output].producer = node_count();
  }
  nodes_.push_back(std::move(node));
  return node_count() - 1;
}

void Graph::AddOutput(ValueId id, std::string output_name) {
  outputs.push_back({.value = id, .name = std::move(output_name)});
}

Call Graph::CallOf(const Node& node) const {
  const auto abstracts = [this](const ValueIds& ids) {
    std::vector<const Abstract*> result;
    result.reserve(ids.size());
    for (const ValueId id : ids) result.push_back(id == kNoValue ? nullptr : &values_[id].abstract);
    return result;
  };
  return {node.op, abstracts(node.inputs), abstracts(node.captures), abstracts(node.outputs)};
}

std::string Graph::Label(const Node& node) const {
  if (!node.name.empty()) return node.name;
  for (const ValueId output : node.outputs) {
    if (output != kNoValue && !values_[output].name.empty()) return values_[output].name;
  }
  return "";
}

std::string Graph::Describe(const Node& node) const {
  const std::string label = Label(node);
  return label.empty() ? node.op.name() : Format("node '{}' ({})", label, node.op.name());
}

std::vector<int> Graph::UseCounts() const {
  std::vector<int> counts(values_.size());
  for (const Node& user : nodes_) {
    for (const ValueId operand : user.Operands()) ++counts[operand];
  }
  for (const GraphOutput& output : outputs) ++counts[output.value];
  return counts;
}

}  // namespace opexpand
