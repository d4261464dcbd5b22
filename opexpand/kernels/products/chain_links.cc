#include "opexpand/kernels/products/chain_links.h"

#include <algorithm>
#include <utility>

#include "opexpand/kernels/products/epilogue.h"
#include "opexpand/kernels/products/tile_grid.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

Ints Moving(const Ints& strides, size_t axes, DType dtype) {
  return Scaled(std::span(strides).first(axes), static_cast<int64_t>(ByteWidth(dtype)));
}

std::vector<Ints> InputMoves(const ProductWork& work, size_t axes, int count) {
  std::vector<Ints> moves(count);
  if (!work.epilogue) return moves;
  for (const RegionStep& step : work.epilogue->steps) {
    if (step.op == RegionOp::kInput && !ReadsProduct(step)) {
      moves[step.view.buffer] = Moving(step.view.strides, axes, step.dtype);
    }
  }
  return moves;
}

std::vector<Ints> OutputMoves(const ProductWork& work, DType dtype, const Ints& sizes) {
  if (!work.epilogue) return {Moving(DenseStrides(sizes), sizes.size() - 1, dtype)};
  std::vector<Ints> moves(work.epilogue->outputs.size());
  for (const RegionOutput& output : work.epilogue->outputs) {
    moves[output.view.buffer] = Moving(output.view.strides, sizes.size() - 1, work.epilogue->steps[output.step].dtype);
  }
  return moves;
}

void RestrictToBlock(ProductWork& work, const Ints& sizes, bool is_middle) {
  work.is_serial = true;
  if (!work.epilogue) return;
  work.epilogue->sizes = sizes;
  for (RegionStep& step : work.epilogue->steps) {
    if (ReadsProduct(step)) step.view.strides = DenseStrides(sizes);
  }
  if (is_middle) work.epilogue->outputs[0].view.strides = DenseStrides(sizes);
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
