#include "opexpand/verify/exact_products.h"

#include <algorithm>
#include <utility>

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
      if (const auto& packed = model_.SignatureOf(node).traits.packed_weights) WidenCodes(graph, node, *packed);
      *graph.add_node() = std::move(node);
    }
  }

 private:
  void ShiftWeights(onnx::GraphProto& graph, onnx::NodeProto& node, ByteWeights weights) {
    const auto [codes, zero_point] = std::pair(static_cast<int>(weights.codes), static_cast<int>(weights.zero_point));
    const auto is_signed = [&](int input) { return model_.facts()[node.input(input)].type.dtype == DType::kInt8; };
    if (node.input_size() <= codes || is_signed(0) || !is_signed(codes)) return;
    while (node.input_size() <= zero_point) node.add_input("");
    const std::string offset = Constant(graph, Tensor::FromInts(DType::kInt32, {}, {128}));
    for (const int input : {codes, zero_point}) {
      const std::string& name = node.input(input);
      const std::string sum =
          name.empty() ? offset : Add(graph, "Add", {Add(graph, "Cast", {name}, {{"to", DType::kInt32}}), offset});
      node.set_input(input, Add(graph, "Cast", {sum}, {{"to", DType::kUInt8}}));
    }
  }

  // Each code and zero point gains 6, which takes the default zero point of 2 bits to that of 4.
  void WidenCodes(onnx::GraphProto& graph, onnx::NodeProto& node, const PackedWeights& packed) {
    auto& attributes = *node.mutable_attribute();
    const auto is_width = [&](const onnx::AttributeProto& each) { return each.name().ends_with(packed.bits); };
    const auto input = [&](size_t index) {
      return std::cmp_less(index, node.input_size()) ? node.input(static_cast<int>(index)) : "";
    };
    const auto blocks = [&](const PackedWeights::Inputs& matrix) {
      const Shape& shape = model_.facts()[input(matrix.scales)].type.shape;
      return shape.has_rank() && shape.rank() == 3 && shape[2].is_static() ? shape[2].size() : 0;
    };
    const auto bits = std::ranges::find(attributes, packed.bits, &onnx::AttributeProto::name);
    if (bits == attributes.end() || bits->i() != 2 || std::ranges::count_if(attributes, is_width) > 1 ||
        std::ranges::any_of(packed.matrices,
                            [&](const auto& each) { return !input(each.codes).empty() && blocks(each) == 0; })) {
      return;
    }
    bits->set_i(4);
    Ints pairs;
    for (int byte = 0; byte < 256; ++byte) {
      for (const int half : {byte & 15, byte >> 4}) pairs.push_back((half & 3) + 16 * (half >> 2) + 0x66);
    }
    const auto list = [&](const Ints& ints) {
      return Constant(graph, Tensor::FromInts(DType::kInt64, {std::ssize(ints)}, ints));
    };
    const std::string table = Constant(graph, Tensor::FromInts(DType::kUInt8, {256, 2}, pairs));
    for (const PackedWeights::Inputs& matrix : packed.matrices) {
      for (const size_t index : {matrix.codes, matrix.zero_points}) {
        if (input(index).empty()) continue;
        const std::string bytes =
            Add(graph, "Gather", {table, Add(graph, "Cast", {input(index)}, {{"to", DType::kInt32}})});
        std::string wide = Add(graph, "Reshape", {bytes, list({0, 0, -1})});
        if (index == matrix.zero_points)
          wide = Add(graph, "Slice", {wide, list({0}), list({(blocks(matrix) + 1) / 2}), list({2})});
        node.set_input(static_cast<int>(index), wide);
      }
    }
  }

  std::string Constant(onnx::GraphProto& graph, const Tensor& value) {
    return Add(graph, "Constant", {}, {{"value", value}});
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
