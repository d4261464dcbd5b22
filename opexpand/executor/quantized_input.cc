#include "opexpand/executor/quantized_input.h"

#include <cmath>

#include "opexpand/ir/dispatch.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal {
namespace {

// If the value is that op of a tensor and one number, it becomes the tensor, and the number is returned.
ValueId SplitOffNumber(const Graph& graph, ValueId& value, std::string_view op) {
  const Node* node = ProducerOf(graph, value, op);
  if (node == nullptr) return kNoValue;
  const Shape& number = graph.value(node->inputs[1]).abstract.shape;
  const Shape& tensor = graph.value(node->inputs[0]).abstract.shape;
  if (!number.has_rank() || !tensor.has_rank() || !number.element_count().Is(1) || number.rank() > tensor.rank()) {
    return kNoValue;
  }
  value = node->inputs[0];
  return node->inputs[1];
}

// The value before a Cast from bytes, and any Reshape after that; or kNoValue.
ValueId BytesBehind(const Graph& graph, ValueId value, bool through_reshapes) {
  while (const Node* reshape = through_reshapes ? ProducerOf(graph, value, "Reshape") : nullptr)
    value = reshape->inputs[0];
  const Node* cast = ProducerOf(graph, value, "Cast");
  const DType dtype = cast != nullptr ? graph.value(cast->inputs[0]).abstract.dtype : DType::kUnknown;
  return dtype == DType::kInt8 || dtype == DType::kUInt8 ? cast->inputs[0] : kNoValue;
}

}  // namespace

std::optional<ByteInput> FindByteInput(const Graph& graph, ValueId input) {
  const DType dtype = graph.value(input).abstract.dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 && dtype != DType::kInt32) return std::nullopt;
  const ValueId scale = dtype == DType::kFloat32 ? SplitOffNumber(graph, input, "Mul") : kNoValue;
  const ValueId zero = SplitOffNumber(graph, input, "Sub");
  ByteInput found = {.codes = BytesBehind(graph, input, false), .scale = scale};
  if (found.codes == kNoValue) return std::nullopt;
  const Abstract& codes = graph.value(found.codes).abstract;
  if (!codes.shape.has_rank() || codes.shape.rank() < 2) return std::nullopt;
  if (zero == kNoValue) return found;
  if (const Tensor& constant = graph.value(zero).abstract.constant) {
    const double number = constant.DoubleAt(0);
    if (number != std::floor(number) || number < LowestValue(codes.dtype) || number > LargestValue(codes.dtype)) {
      return std::nullopt;
    }
    found.constant_zero = Tensor::FromDoubles(codes.dtype, {}, {number});
    return found;
  }
  found.zero = BytesBehind(graph, zero, true);
  return found.zero != kNoValue && graph.value(found.zero).abstract.dtype == codes.dtype ? std::optional(found)
                                                                                         : std::nullopt;
}

std::optional<ByteInput> BytesOnAConstantGrid(const Graph& graph, ValueId value) {
  std::optional<ByteInput> bytes =
      graph.value(value).abstract.dtype == DType::kFloat32 ? FindByteInput(graph, value) : std::nullopt;
  return bytes && bytes->zero == kNoValue && NumberOf(graph, bytes->scale) > 0 ? bytes : std::nullopt;
}

double NumberOf(const Graph& graph, ValueId value) {
  const Tensor& constant = value == kNoValue ? Tensor() : graph.value(value).abstract.constant;
  return constant.dtype() == DType::kFloat32 && constant.element_count() == 1 ? constant.DoubleAt(0) : NAN;
}

std::optional<BlockInput> FindBlockInput(const Graph& graph, ValueId input) {
  const Node* reshape = ProducerOf(graph, input, "Reshape");
  const Node* product = reshape != nullptr ? ProducerOf(graph, reshape->inputs[0], "Mul") : nullptr;
  const ValueId bytes = product != nullptr ? BytesBehind(graph, product->inputs[0], false) : kNoValue;
  if (bytes == kNoValue) return std::nullopt;
  const Abstract& codes = graph.value(bytes).abstract;
  const Abstract& scales = graph.value(product->inputs[1]).abstract;
  if (codes.dtype != DType::kInt8 || scales.dtype != DType::kFloat32 || !codes.shape.has_rank() ||
      !scales.shape.has_rank() || codes.shape.rank() == 0 || codes.shape.rank() != scales.shape.rank()) {
    return std::nullopt;
  }
  const int64_t last = codes.shape.rank() - 1;
  bool may_broadcast = false;
  for (int64_t axis = 0; axis < last; ++axis) may_broadcast |= !ProvablyEqual(codes.shape[axis], scales.shape[axis]);
  if (!codes.shape[last].is_static() || !scales.shape[last].Is(1)) return std::nullopt;
  return BlockInput{reshape, bytes, product->inputs[1], codes.shape[last].size(), may_broadcast};
}

}  // namespace opexpand::inline internal
