#include "opexpand/verify/exact_products.h"

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

class Shifter {
 public:
  explicit Shifter(const SourceModel& model) : model_(model) {}

  void Shift(onnx::GraphProto& graph) {
    Repeated<onnx::NodeProto> nodes = std::move(*graph.mutable_node());
    graph.clear_node();
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) Shift(*attribute.mutable_g());
      }
      for (const ByteWeights weights : model_.SignatureOf(node).traits.byte_weights) ShiftWeights(graph, node, weights);
      *graph.add_node() = std::move(node);
    }
  }

 private:
  void ShiftWeights(onnx::GraphProto& graph, onnx::NodeProto& node, ByteWeights weights) {
    const auto [codes, zero_point] = std::pair(static_cast<int>(weights.codes), static_cast<int>(weights.zero_point));
    const auto is_signed = [&](int input) { return model_.facts()[node.input(input)].type.dtype == DType::kInt8; };
    if (node.input_size() <= codes || is_signed(0) || !is_signed(codes)) return;
    while (node.input_size() <= zero_point) node.add_input("");
    const std::string offset = Add(graph, "Constant", {}, {{"value", Tensor::FromInts(DType::kInt32, {}, {128})}});
    for (const int input : {codes, zero_point}) {
      const std::string& name = node.input(input);
      const std::string sum =
          name.empty() ? offset : Add(graph, "Add", {Add(graph, "Cast", {name}, {{"to", DType::kInt32}}), offset});
      node.set_input(input, Add(graph, "Cast", {sum}, {{"to", DType::kUInt8}}));
    }
  }

  std::string Add(onnx::GraphProto& graph, const char* op, const Strings& inputs, const Attributes& attributes = {}) {
    return AddProtoNode(graph, op, inputs, attributes, Format("opexpand/unsigned/{}", count_++));
  }

  const SourceModel& model_;
  int64_t count_ = 0;
};

}  // namespace

std::string WithExactProducts(const SourceModel& model, onnx::ModelProto proto) {
  if (model.opset() > 0) Shifter(model).Shift(*proto.mutable_graph());
  return proto.SerializeAsString();
}

}  // namespace opexpand::inline internal
