#include "opexpand/kernels/elementwise.h"

#include <algorithm>
#include <cstring>

#include "opexpand/ir/error.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/region.h"

namespace opexpand::inline internal {
namespace {

RegionView DenseView(size_t buffer, std::span<const int64_t> sizes, size_t rank) {
  return {.buffer = static_cast<int>(buffer), .strides = BroadcastStrides(sizes, rank)};
}

SizedKernel Elementwise(const Call& call) {
  if (!CanJoinRegion(call)) ThrowUnsupported("no kernel runs {} to give {}", call, call.Output(0).dtype);
  Region region = {.sizes = call.Output(0).shape.sizes()};
  const size_t rank = region.sizes.size();
  std::vector<int> operands;
  for (size_t i = 0; i < RegionOperandCount(call); ++i) {
    const Abstract& input = call.Input(i);
    // Each constant makes another program, which would not pay for a number that follows from a run's sizes.
    const bool is_scalar =
        input.constant && input.constant.element_count() == 1 && (i > 0 || ElementCount(region.sizes) > 1);
    operands.push_back(is_scalar ? region.AddConstant(input.constant)
                                 : region.AddInput(input.dtype, DenseView(i, input.shape.sizes(), rank)));
  }
  region.outputs = {{region.AddCall(call, operands), DenseView(0, region.sizes, rank)}};
  return CompileRegion(std::move(region));
}

// Sees the input with the reduced axes last.
SizedKernel Reduction(const Call& call) {
  const std::optional<Ints> axes = ReducedAxes(call);
  if (!axes) ThrowUnsupported("the axes of {} are not known", call);
  const Ints sizes = call.Input(0).shape.sizes();
  const AxisInts strides = BroadcastStrides(sizes, sizes.size());
  Region region = {.row_rank = static_cast<int>(axes->size())};
  RegionView input;
  Ints result_sizes;
  for (const bool reduced : {false, true}) {
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (std::ranges::binary_search(*axes, axis) != reduced) continue;
      region.sizes.push_back(sizes[axis]);
      input.strides.push_back(strides[axis]);
      result_sizes.push_back(reduced ? 1 : sizes[axis]);
    }
  }
  const int data = region.AddInput(call.Input(0).dtype, std::move(input));
  region.outputs = {{region.AddCall(call, {&data, 1}), DenseView(0, result_sizes, sizes.size())}};
  return CompileRegion(std::move(region));
}

// For elements narrower than a byte.
SizedKernel BroadcastPacked(const Ints& from, const Ints& to, DType dtype) {
  return {.run = [to, strides = BroadcastStrides(from, to.size()), dtype](const Buffers& buffers) {
    const int bits = BitWidth(dtype);
    const auto* const in = static_cast<const uint8_t*>(buffers.inputs[0]);
    auto* const out = static_cast<uint8_t*>(buffers.outputs[0]);
    std::memset(out, 0, ByteCount(dtype, to));
    for (int64_t i = 0, count = ElementCount(to); i < count; ++i) {
      const int64_t source = OffsetOf(i, to, strides);
      const int element = (in[source * bits / 8] >> (source * bits % 8)) & ((1 << bits) - 1);
      out[i * bits / 8] |= element << (i * bits % 8);
    }
  }};
}

// Copies each element as one or more unsigned words, along a further axis.
SizedKernel Broadcast(const Call& call) {
  const DType dtype = call.Input(0).dtype;
  Ints from = call.Input(0).shape.sizes();
  Region region = {.sizes = call.Output(0).shape.sizes()};
  const size_t width = ByteWidth(dtype);
  if (width == 0) return BroadcastPacked(from, region.sizes.ToInts(), dtype);
  const DType word = width == 1   ? DType::kUInt8
                     : width == 2 ? DType::kUInt16
                     : width == 4 ? DType::kUInt32
                                  : DType::kUInt64;
  from.push_back(static_cast<int64_t>(width / ByteWidth(word)));
  region.sizes.push_back(from.back());
  const size_t rank = region.sizes.size();
  region.outputs = {{region.AddInput(word, DenseView(0, from, rank)), DenseView(0, region.sizes, rank)}};
  return CompileRegion(std::move(region));
}

}  // namespace

void RegisterElementwiseKernels(KernelRegistry& kernels) {
  for (const Primitive& primitive : Primitives()) {
    kernels.Add(std::string(primitive.onnx_op), primitive.dtypes,
                Unprepared(primitive.Has(Primitive::kReduces) ? Reduction : Elementwise));
  }
  for (const char* op : {"Expand", "opexpand.BroadcastTo"}) {
    kernels.Add(op, DTypeSet::All() - DTypeSet{DType::kUnknown, DType::kString}, Unprepared(Broadcast));
  }
}

}  // namespace opexpand::inline internal
