// Changes which nodes a model has, and how they are wired and nested.
#include "tests/fuzz/mutator/mutations.h"
#include "tests/support/support.h"

namespace opexpand::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

std::string AnyValue(const Site& site) {
  Strings names = {""};
  for (const GraphProto* graph : {&site.graph, site.model.mutable_graph()}) {
    for (const auto& input : graph->input()) names.push_back(input.name());
    for (const auto& constant : graph->initializer()) names.push_back(constant.name());
    for (const auto& node : graph->node()) names.insert(names.end(), node.output().begin(), node.output().end());
  }
  return Pick(names);
}

void SetOpset(const Site& site, int64_t version) {
  for (auto& opset : *site.model.mutable_opset_import()) {
    if (opset.domain().empty()) opset.set_version(version);
  }
}

void SetAnyOp(const Site& site, NodeProto& node) {
  const onnx::OpSchema& schema = Pick(Schemas());
  node.set_op_type(schema.Name());
  node.set_domain(schema.domain());
  node.clear_attribute();
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.required) SetAttribute(node, name, attribute.type);
  }
  while (node.input_size() > schema.max_input()) node.mutable_input()->RemoveLast();
  while (node.input_size() < schema.min_input()) node.add_input(OneIn(2) ? NewConstant(site) : AnyValue(site));
  while (node.output_size() < schema.min_output()) node.add_output(NewName());
  if (OneIn(3)) SetOpset(site, schema.since_version());
}

}  // namespace

void Rewire(const Site& site) {
  ChangeList(*AnyNode(site).mutable_input(), [&] { return OneIn(3) ? NewConstant(site) : AnyValue(site); });
}

void ChangeOutputs(const Site& site) {
  NodeProto& node = AnyNode(site);
  if (OneIn(2)) return site.graph.add_output()->set_name(OneIn(2) ? AnyValue(site) : *node.add_output() = NewName());
  if (site.graph.output().empty()) return;
  const auto dropped = site.graph.mutable_output()->begin() + Below(site.graph.output().size());
  if (OneIn(2)) std::ranges::replace(*node.mutable_output(), dropped->name(), std::string());
  site.graph.mutable_output()->erase(dropped);
}

void ChangeOp(const Site& site) { SetAnyOp(site, AnyNode(site)); }

void AppendNode(const Site& site) {
  NodeProto node;
  node.add_input(AnyValue(site));
  node.add_output(NewName());
  SetAnyOp(site, node);
  site.graph.add_output()->set_name(node.output(0));
  *site.graph.add_node() = node;
}

// Its first input takes the place of its outputs.
void RemoveNode(const Site& site) {
  const auto node = site.graph.mutable_node()->begin() + Below(site.graph.node().size());
  if (node->input().empty()) return;
  const NodeProto removed = std::move(*node);
  site.graph.mutable_node()->erase(node);
  for (const std::string& name : removed.output()) {
    for (auto& user : *site.graph.mutable_node()) std::ranges::replace(*user.mutable_input(), name, removed.input(0));
    for (auto& output : *site.graph.mutable_output()) {
      if (output.name() == name) output.set_name(removed.input(0));
    }
  }
}

void ChangeOpset(const Site& site) { SetOpset(site, OneIn(20) ? AnyInt() : 1 + Below(kNewestOpset)); }

void WrapInIf(const Site& site) {
  NodeProto& node = AnyNode(site);
  GraphProto branch;
  for (std::string& name : *(*branch.add_node() = node).mutable_output()) {
    branch.add_output()->set_name(name = NewName());
  }
  auto& condition = *site.model.mutable_graph()->add_input();
  condition.set_name(NewName());
  condition.mutable_type()->mutable_tensor_type()->set_elem_type(TensorProto::BOOL);
  node.set_op_type("If");
  node.clear_domain();
  node.clear_input();
  node.add_input(condition.name());
  node.clear_attribute();
  for (const char* name : {"then_branch", "else_branch"}) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(AttributeProto::GRAPH);
    *attribute.mutable_g() = branch;
  }
}

void WrapInFunction(const Site& site) {
  NodeProto& node = AnyNode(site);
  onnx::FunctionProto& function = *site.model.add_functions();
  function.set_name(NewName());
  function.set_domain("local");
  *function.mutable_input() = node.input();
  *function.mutable_output() = node.output();
  *function.mutable_opset_import() = site.model.opset_import();
  for (AttributeProto& attribute : *(*function.add_node() = node).mutable_attribute()) {
    function.add_attribute(attribute.name());
    attribute.set_ref_attr_name(attribute.name());
  }
  node.set_op_type(function.name());
  node.set_domain(function.domain());
  auto& opset = *site.model.add_opset_import();
  opset.set_domain(function.domain());
  opset.set_version(1);
}

// Feeds the graph's first output to a node of the other, whose other operands become inputs or constants.
void Graft(GraphProto& graph, const GraphProto& other) {
  if (other.node().empty() || graph.output().empty()) return;
  NodeProto& node = *graph.add_node() = Pick(other.node());
  for (std::string& name : *node.mutable_input()) {
    if (name.empty()) continue;
    const auto named = [&](const auto& value) { return value.name() == name; };
    const auto input = std::ranges::find_if(other.input(), named);
    const auto constant = std::ranges::find_if(other.initializer(), named);
    if (constant != other.initializer().end()) {
      (*graph.add_initializer() = *constant).set_name(name = NewName());
    } else if (input != other.input().end() && &name != &node.input(0)) {
      (*graph.add_input() = *input).set_name(name = NewName());
    } else {
      name = graph.output(0).name();
    }
  }
  graph.clear_output();
  for (std::string& name : *node.mutable_output()) graph.add_output()->set_name(name = NewName());
}

}  // namespace opexpand::fuzz
