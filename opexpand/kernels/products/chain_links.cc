#include "opexpand/kernels/products/chain_links.h"

#include <algorithm>
#include <utility>

#include "opexpand/kernels/products/epilogue.h"
#include "opexpand/kernels/products/tile_grid.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

AxisInts Moving(const AxisInts& strides, size_t axes, DType dtype) {
  return Scaled(std::span(strides).first(axes), static_cast<int64_t>(ByteWidth(dtype)));
}

std::vector<AxisInts> InputMoves(const ProductWork& work, size_t axes, int count) {
  std::vector<AxisInts> moves(count);
  if (!work.epilogue) return moves;
  for (const RegionInput& input : work.epilogue->inputs) {
    if (!IsTheProduct(input)) moves[input.view.buffer] = Moving(input.view.strides, axes, input.dtype);
  }
  return moves;
}

std::vector<AxisInts> OutputMoves(const ProductWork& work, DType dtype, const AxisInts& sizes) {
  if (!work.epilogue) return {Moving(DenseAxisStrides(sizes), sizes.size() - 1, dtype)};
  std::vector<AxisInts> moves(work.epilogue->outputs.size());
  for (const RegionOutput& output : work.epilogue->outputs) {
    moves[output.view.buffer] = Moving(output.view.strides, sizes.size() - 1, work.epilogue->steps[output.step].dtype);
  }
  return moves;
}

void RestrictToBlock(ProductWork& work, const AxisInts& sizes, bool is_middle) {
  work.is_serial = true;
  if (!work.epilogue) return;
  work.epilogue->sizes = sizes;
  for (RegionInput& input : work.epilogue->inputs) {
    if (IsTheProduct(input)) input.view.strides = DenseAxisStrides(sizes);
  }
  if (is_middle) work.epilogue->outputs[0].view.strides = DenseAxisStrides(sizes);
}

SizedKernel InTurn(SizedKernel first, SizedKernel second, int first_inputs, int second_inputs, int64_t middle_bytes) {
  ScratchPlan scratch;
  scratch.Reserve(static_cast<int64_t>(std::max(first.scratch_bytes, second.scratch_bytes)));
  const int64_t middle_at = scratch.Reserve(middle_bytes);
  const int64_t pointers_at = scratch.Reserve(second_inputs * int64_t{sizeof(void*)});
  auto run = [=, first = std::move(first), second = std::move(second)](const Buffers& buffers) {
    void* const middle = Advance(buffers.scratch, middle_at);
    first.run({buffers.inputs.first(first_inputs), {&middle, 1}, buffers.scratch});
    const std::span inputs(reinterpret_cast<const void**>(Advance(buffers.scratch, pointers_at)),
                           buffers.inputs.size() - first_inputs);
    std::ranges::copy(buffers.inputs.subspan(first_inputs), inputs.begin());
    inputs[0] = middle;
    second.run({inputs, buffers.outputs, buffers.scratch});
  };
  return {std::move(run), static_cast<size_t>(scratch.bytes())};
}

}  // namespace opexpand::inline internal
