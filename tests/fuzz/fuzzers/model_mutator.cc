// Gives libFuzzer mutations of a ModelProto. Most changes to a model's bytes would only make it unparsable.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include "tests/support/support.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace opexpand::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::TensorProto;

constexpr auto kExtremeInts = std::to_array<int64_t>({63,
                                                      64,
                                                      65,
                                                      255,
                                                      256,
                                                      -129,
                                                      1000,
                                                      65536,
                                                      INT32_MAX,
                                                      INT32_MIN,
                                                      int64_t{1} << 31,
                                                      int64_t{1} << 32,
                                                      (int64_t{1} << 32) + 1,
                                                      int64_t{1} << 40,
                                                      int64_t{1} << 47,
                                                      int64_t{1} << 62,
                                                      -(int64_t{1} << 62),
                                                      INT64_MAX - 1,
                                                      INT64_MAX,
                                                      INT64_MIN + 1,
                                                      INT64_MIN});

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr auto kExtremeFloats = std::to_array<float>({-0.0F, 0.5F, 1e-3F, 1e-45F, 3e9F, 1e19F, -1e19F, 3e38F, kInfinity,
                                                      -kInfinity, std::numeric_limits<float>::quiet_NaN()});

constexpr auto kWords = std::to_array<const char*>({"",
                                                    "SAME_UPPER",
                                                    "SAME_LOWER",
                                                    "VALID",
                                                    "constant",
                                                    "reflect",
                                                    "edge",
                                                    "wrap",
                                                    "nearest",
                                                    "linear",
                                                    "cubic",
                                                    "reverse",
                                                    "bidirectional",
                                                    "not_larger",
                                                    "asymmetric",
                                                    "none",
                                                    "add",
                                                    "max",
                                                    "mean",
                                                    "tanh",
                                                    "Relu",
                                                    "align_corners",
                                                    "tf_crop_and_resize"});

constexpr auto kCommonTypes = std::to_array<int>({TensorProto::FLOAT, TensorProto::INT64, TensorProto::INT32,
                                                  TensorProto::FLOAT16, TensorProto::DOUBLE, TensorProto::BOOL});

// An op that was drawn at random, or one that exists only in older opsets, can get its attributes from here.
const std::vector<onnx::OpSchema>& Schemas() {
  static const std::vector<onnx::OpSchema> schemas = onnx::OpSchemaRegistry::get_all_schemas_with_history();
  return schemas;
}

void CollectGraphs(GraphProto& graph, std::vector<GraphProto*>& graphs) {
  graphs.push_back(&graph);
  for (NodeProto& node : *graph.mutable_node()) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) CollectGraphs(*attribute.mutable_g(), graphs);
    }
  }
}

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, unsigned seed) : model_(model), random_(seed) {}

  void Mutate() {
    static constexpr std::array kMutations = {
        &Mutator::ChangeAttribute, &Mutator::ChangeAttribute, &Mutator::AddAttribute,    &Mutator::AddAttribute,
        &Mutator::ChangeShape,     &Mutator::ChangeShape,     &Mutator::ChangeEverySize, &Mutator::ChangeDType,
        &Mutator::ChangeConstant,  &Mutator::ChangeConstant,  &Mutator::FixInput,        &Mutator::FreeConstant,
        &Mutator::Rewire,          &Mutator::ChangeOutputs,   &Mutator::ChangeOp,        &Mutator::AppendNode,
        &Mutator::ChangeOpset,     &Mutator::WrapInIf,        &Mutator::WrapInFunction,  &Mutator::RemoveNode};
    do {
      std::vector<GraphProto*> graphs;
      CollectGraphs(*model_.mutable_graph(), graphs);
      graph_ = Pick(graphs);
      if (graph_->node().empty()) AppendNode();
      (this->*Pick(kMutations))();
    } while (OneIn(2));
    // Or most changes would be refused for contradicting them.
    if (!OneIn(8)) {
      model_.mutable_graph()->clear_value_info();
      for (auto& output : *model_.mutable_graph()->mutable_output()) output.clear_type();
    }
  }

  // Feeds this model's first output to a node of the other, whose other operands become inputs or constants.
  void Graft(const GraphProto& other) {
    graph_ = model_.mutable_graph();
    if (other.node().empty() || graph_->output().empty()) return;
    NodeProto& node = *graph_->add_node() = Pick(other.node());
    for (std::string& name : *node.mutable_input()) {
      if (name.empty()) continue;
      const auto named = [&](const auto& value) { return value.name() == name; };
      const auto input = std::ranges::find_if(other.input(), named);
      const auto constant = std::ranges::find_if(other.initializer(), named);
      if (constant != other.initializer().end()) {
        (*graph_->add_initializer() = *constant).set_name(name = NewName());
      } else if (input != other.input().end() && &name != &node.input(0)) {
        (*graph_->add_input() = *input).set_name(name = NewName());
      } else {
        name = graph_->output(0).name();
      }
    }
    graph_->clear_output();
    for (std::string& name : *node.mutable_output()) graph_->add_output()->set_name(name = NewName());
  }

 private:
  int Below(size_t count) { return static_cast<int>(random_() % count); }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <class List>
  auto Pick(List& list) -> decltype(list[0]) {
    return list[Below(list.size())];
  }

  int64_t AnyInt() { return OneIn(3) ? Pick(kExtremeInts) : Below(10) - 3; }
  int64_t AnySize() { return OneIn(4) ? Pick(kExtremeInts) : Below(6); }
  float AnyFloat() { return OneIn(2) ? Pick(kExtremeFloats) : static_cast<float>(Below(10) - 3); }
  int AnyDType() { return OneIn(3) ? Below(TensorProto::DataType_MAX + 2) : Pick(kCommonTypes); }
  std::string NewName() { return "v" + std::to_string(Below(100'000)); }
  NodeProto& AnyNode() { return Pick(*graph_->mutable_node()); }

  std::string AnyValue() {
    Strings names = {""};
    for (const GraphProto* graph : {graph_, model_.mutable_graph()}) {
      for (const auto& input : graph->input()) names.push_back(input.name());
      for (const auto& constant : graph->initializer()) names.push_back(constant.name());
      for (const auto& node : graph->node()) names.insert(names.end(), node.output().begin(), node.output().end());
    }
    return Pick(names);
  }

  std::string NewConstant() {
    TensorProto& tensor = *graph_->add_initializer();
    tensor.set_name(NewName());
    tensor.set_data_type(OneIn(2) ? TensorProto::INT64 : AnyDType());
    for (int rank = Below(3); rank > 0; --rank) tensor.add_dims(Below(5));
    Refill(tensor);
    return tensor.name();
  }

  // Changes, adds or drops an item, or changes them all.
  template <class List, class Draw>
  void ChangeList(List& list, const Draw& draw) {
    if (list.empty() || OneIn(6)) {
      list.Add(draw());
    } else if (OneIn(6)) {
      list.erase(list.begin() + Below(list.size()));
    } else if (OneIn(5)) {
      std::ranges::fill(list, draw());
    } else {
      Pick(list) = draw();
    }
  }

  void SetElement(TensorProto& tensor, size_t index, bool extreme) {
    const auto store = [&](auto value) {
      if ((index + 1) * sizeof(value) > tensor.raw_data().size()) return;
      std::memcpy(tensor.mutable_raw_data()->data() + index * sizeof(value), &value, sizeof(value));
    };
    const int64_t integer = extreme ? AnyInt() : Below(3);
    const float real = extreme ? AnyFloat() : static_cast<float>(Below(3));
    switch (tensor.data_type()) {
      case TensorProto::FLOAT: return store(real);
      case TensorProto::DOUBLE: return store(static_cast<double>(real));
      case TensorProto::INT64:
      case TensorProto::UINT64: return store(integer);
      case TensorProto::INT32:
      case TensorProto::UINT32: return store(static_cast<int32_t>(integer));
      default: return store(static_cast<int8_t>(integer));
    }
  }

  // Gives it the data that its type and shape need, unless that is much.
  void Refill(TensorProto& tensor) {
    constexpr int64_t kMostBytes = 2048;
    TensorProto filled;
    filled.set_name(tensor.name());
    filled.set_data_type(tensor.data_type());
    *filled.mutable_dims() = tensor.dims();
    int64_t bytes = 0;
    test::ErrorOf([&] {
      bytes = ByteCount(DTypeFromNumber(tensor.data_type()), Ints(tensor.dims().begin(), tensor.dims().end()));
    });
    if (bytes < 0 || bytes > kMostBytes) return;
    filled.mutable_raw_data()->resize(bytes);
    const bool extreme = OneIn(3);
    for (int64_t index = 0; index < bytes; ++index) SetElement(filled, index, extreme);
    tensor = filled;
  }

  void ChangeTensor(TensorProto& tensor) {
    if (OneIn(4)) {
      ChangeList(*tensor.mutable_dims(), [&] { return AnySize(); });
      if (!OneIn(8)) Refill(tensor);
    } else if (!tensor.int64_data().empty()) {
      Pick(*tensor.mutable_int64_data()) = AnyInt();
    } else if (!tensor.float_data().empty()) {
      Pick(*tensor.mutable_float_data()) = AnyFloat();
    } else if (tensor.raw_data().empty()) {
      Refill(tensor);
    } else {
      SetElement(tensor, Below(tensor.raw_data().size() / 8 + 1), /*extreme=*/true);
    }
  }

  std::string AnyWord(std::string old) {
    if (old.empty() || OneIn(2)) return Pick(kWords);
    const size_t size = old.size();
    old.resize(size + 8);
    old.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(old.data()), size, old.size()));
    return old;
  }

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

  void ChangeAttribute() {
    auto& attributes = *AnyNode().mutable_attribute();
    if (attributes.empty()) return;
    if (OneIn(8)) {
      attributes.erase(attributes.begin() + Below(attributes.size()));
    } else if (OneIn(30)) {
      Pick(attributes).set_type(static_cast<AttributeProto::AttributeType>(Below(AttributeProto::TYPE_PROTOS)));
    } else {
      ChangeValue(Pick(attributes));
    }
  }

  void SetAttribute(NodeProto& node, const std::string& name, AttributeProto::AttributeType type) {
    const auto found = std::ranges::find(*node.mutable_attribute(), name, [](const auto& each) { return each.name(); });
    if (found != node.mutable_attribute()->end()) return ChangeValue(*found);
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    for (int count = type == AttributeProto::INTS ? Below(5) : 0; count > 0; --count) attribute.add_ints(1);
    ChangeValue(attribute);
  }

  void AddAttribute() {
    // In the order of AttributeKind.
    constexpr std::array kTypes = {AttributeProto::INT,    AttributeProto::FLOAT,   AttributeProto::STRING,
                                   AttributeProto::TENSOR, AttributeProto::GRAPH,   AttributeProto::INTS,
                                   AttributeProto::FLOATS, AttributeProto::STRINGS, AttributeProto::TYPE_PROTO};
    NodeProto& node = AnyNode();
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

  void ChangeDim(onnx::TensorShapeProto::Dimension& dim) {
    if (OneIn(10)) return dim.Clear();
    OneIn(4) ? dim.set_dim_param(OneIn(2) ? "n" : "m") : dim.set_dim_value(AnySize());
  }

  void ChangeShape() {
    if (graph_->input().empty()) return;
    auto& type = *Pick(*graph_->mutable_input()).mutable_type()->mutable_tensor_type();
    if (OneIn(10)) return type.clear_shape();
    auto& dims = *type.mutable_shape()->mutable_dim();
    if (dims.empty() || OneIn(6)) return ChangeDim(*dims.Add());
    OneIn(6) ? dims.RemoveLast() : ChangeDim(Pick(dims));
  }

  // Dims that were equal stay so, which gets the model past the checks that they agree.
  void ChangeEverySize() {
    std::vector<onnx::TensorShapeProto::Dimension*> dims;
    for (auto& input : *graph_->mutable_input()) {
      if (!input.type().tensor_type().has_shape()) continue;
      auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
      for (auto& dim : *shape.mutable_dim()) dims.push_back(&dim);
    }
    if (dims.empty()) return;
    auto changed = *Pick(dims);
    const std::string old = changed.SerializeAsString();
    ChangeDim(changed);
    for (auto* dim : dims) {
      if (dim->SerializeAsString() == old) *dim = changed;
    }
  }

  // Of one input, or of all the inputs and constants that share its type.
  void ChangeDType() {
    if (graph_->input().empty()) return;
    auto& chosen = *Pick(*graph_->mutable_input()).mutable_type()->mutable_tensor_type();
    const int old = chosen.elem_type();
    chosen.set_elem_type(AnyDType());
    if (OneIn(3)) return;
    for (auto& input : *graph_->mutable_input()) {
      if (input.type().tensor_type().elem_type() != old) continue;
      input.mutable_type()->mutable_tensor_type()->set_elem_type(chosen.elem_type());
    }
    for (TensorProto& constant : *graph_->mutable_initializer()) {
      if (constant.data_type() != old) continue;
      constant.set_data_type(chosen.elem_type());
      Refill(constant);
    }
  }

  void ChangeConstant() {
    if (graph_->initializer().empty()) return FixInput();
    ChangeTensor(Pick(*graph_->mutable_initializer()));
  }

  // Turns an input into a constant.
  void FixInput() {
    auto& inputs = *graph_->mutable_input();
    if (inputs.empty()) return;
    const auto input = inputs.begin() + Below(inputs.size());
    TensorProto& constant = *graph_->add_initializer();
    constant.set_name(input->name());
    constant.set_data_type(input->type().tensor_type().elem_type());
    for (const auto& dim : input->type().tensor_type().shape().dim()) {
      constant.add_dims(dim.has_dim_value() ? dim.dim_value() : 2);
    }
    Refill(constant);
    if (!OneIn(10)) inputs.erase(input);
  }

  // Turns a constant into an input.
  void FreeConstant() {
    auto& constants = *graph_->mutable_initializer();
    if (constants.empty()) return;
    const auto constant = constants.begin() + Below(constants.size());
    auto& input = *graph_->add_input();
    input.set_name(constant->name());
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(constant->data_type());
    auto& shape = *type.mutable_shape();
    for (const int64_t size : constant->dims()) shape.add_dim()->set_dim_value(size);
    constants.erase(constant);
  }

  void Rewire() {
    ChangeList(*AnyNode().mutable_input(), [&] { return OneIn(3) ? NewConstant() : AnyValue(); });
  }

  void ChangeOutputs() {
    NodeProto& node = AnyNode();
    if (OneIn(2)) return graph_->add_output()->set_name(OneIn(2) ? AnyValue() : *node.add_output() = NewName());
    if (graph_->output().empty()) return;
    const auto dropped = graph_->mutable_output()->begin() + Below(graph_->output().size());
    if (OneIn(2)) std::ranges::replace(*node.mutable_output(), dropped->name(), std::string());
    graph_->mutable_output()->erase(dropped);
  }

  void SetAnyOp(NodeProto& node) {
    const onnx::OpSchema& schema = Pick(Schemas());
    node.set_op_type(schema.Name());
    node.set_domain(schema.domain());
    node.clear_attribute();
    for (const auto& [name, attribute] : schema.attributes()) {
      if (attribute.required) SetAttribute(node, name, attribute.type);
    }
    while (node.input_size() > schema.max_input()) node.mutable_input()->RemoveLast();
    while (node.input_size() < schema.min_input()) node.add_input(OneIn(2) ? NewConstant() : AnyValue());
    while (node.output_size() < schema.min_output()) node.add_output(NewName());
    if (OneIn(3)) SetOpset(schema.since_version());
  }

  void ChangeOp() { SetAnyOp(AnyNode()); }

  void AppendNode() {
    NodeProto node;
    node.add_input(AnyValue());
    node.add_output(NewName());
    SetAnyOp(node);
    graph_->add_output()->set_name(node.output(0));
    *graph_->add_node() = node;
  }

  // Its first input takes the place of its outputs.
  void RemoveNode() {
    const auto node = graph_->mutable_node()->begin() + Below(graph_->node().size());
    if (node->input().empty()) return;
    const NodeProto removed = std::move(*node);
    graph_->mutable_node()->erase(node);
    for (const std::string& name : removed.output()) {
      for (auto& user : *graph_->mutable_node()) std::ranges::replace(*user.mutable_input(), name, removed.input(0));
      for (auto& output : *graph_->mutable_output()) {
        if (output.name() == name) output.set_name(removed.input(0));
      }
    }
  }

  void SetOpset(int64_t version) {
    for (auto& opset : *model_.mutable_opset_import()) {
      if (opset.domain().empty()) opset.set_version(version);
    }
  }

  void ChangeOpset() { SetOpset(OneIn(20) ? AnyInt() : 1 + Below(kNewestOpset)); }

  void WrapInIf() {
    NodeProto& node = AnyNode();
    GraphProto branch;
    for (std::string& name : *(*branch.add_node() = node).mutable_output()) {
      branch.add_output()->set_name(name = NewName());
    }
    auto& condition = *model_.mutable_graph()->add_input();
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

  void WrapInFunction() {
    NodeProto& node = AnyNode();
    onnx::FunctionProto& function = *model_.add_functions();
    function.set_name(NewName());
    function.set_domain("local");
    *function.mutable_input() = node.input();
    *function.mutable_output() = node.output();
    *function.mutable_opset_import() = model_.opset_import();
    for (AttributeProto& attribute : *(*function.add_node() = node).mutable_attribute()) {
      function.add_attribute(attribute.name());
      attribute.set_ref_attr_name(attribute.name());
    }
    node.set_op_type(function.name());
    node.set_domain(function.domain());
    auto& opset = *model_.add_opset_import();
    opset.set_domain(function.domain());
    opset.set_version(1);
  }

  onnx::ModelProto& model_;
  GraphProto* graph_ = nullptr;  // The one that is being changed: the main graph, or a subgraph.
  std::mt19937 random_;
};

// The size of the model's bytes, or 0 if they don't fit.
size_t Store(const onnx::ModelProto& model, uint8_t* data, size_t max_size) {
  const size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(data, static_cast<int>(size)) ? size : 0;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 10 == 0 || !model.ParseFromArray(data, static_cast<int>(size))) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  Mutator(model, seed).Mutate();
  return Store(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* data, size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto other;
  // libFuzzer would otherwise cross as often as it mutates, and models would only grow.
  if (seed % 8 != 0 || !model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size))) {
    return 0;
  }
  Mutator(model, seed).Graft(other.graph());
  return Store(model, data, max_size);
}

}  // namespace opexpand::fuzz
