#include "opexpand/kernels/products/epilogue.h"

#include <algorithm>
#include <utility>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

Region StoreProduct(DType dtype, const AxisInts& sizes) {
  Region region = {.sizes = sizes};
  const int product = region.AddInput(dtype, {.buffer = kProductBuffer, .strides = DenseAxisStrides(sizes)});
  region.outputs.push_back({product, {.strides = DenseAxisStrides(sizes)}});
  return region;
}

Region ReadingFloat32(const Region& narrow) {
  Region region = {.sizes = narrow.sizes, .row_rank = narrow.row_rank, .outputs = narrow.outputs};
  std::vector<int> moved;
  for (RegionStep step : narrow.steps) {
    for (int& operand : step.operands) operand = moved[operand];
    if (step.op != RegionOp::kInput) {
      moved.push_back(region.steps.Add(std::move(step)));
    } else if (const RegionInput& input = narrow.inputs[step.input]; IsTheProduct(input)) {
      moved.push_back(region.AddStep(RegionOp::kCast, step.dtype, {region.AddInput(DType::kFloat32, input.view)}));
    } else {
      moved.push_back(region.AddInput(step.dtype, input.view));
    }
  }
  for (RegionOutput& output : region.outputs) output.step = moved[output.step];
  return region;
}

bool CanRunOnTiles(const Region& region, const TileGrid& grid) {
  if (region.sizes != grid.sizes()) return false;
  const AxisInts dense = DenseAxisStrides(region.sizes);
  for (int64_t axis = 0; axis < std::ssize(dense); ++axis) {
    if (region.sizes[axis] == 1) continue;
    const bool is_cut = grid.tile_sizes()[axis] < region.sizes[axis];
    const bool in_row = axis >= std::ssize(dense) - region.row_rank;
    if (is_cut && in_row && region.steps.has_reduction()) return false;
    for (const RegionInput& input : region.inputs) {
      if (IsTheProduct(input) && (input.view.offset != 0 || input.view.strides[axis] != dense[axis])) return false;
    }
    // Two tiles must not write the same element.
    const auto is_shared = [&](const RegionOutput& output) { return output.view.strides[axis] == 0; };
    if (is_cut && std::ranges::any_of(region.outputs, is_shared)) return false;
  }
  return true;
}

bool CanRunInPlace(const Region& region) {
  const auto product = std::ranges::find_if(region.inputs, IsTheProduct);
  if (region.outputs.size() != 1 || product == region.inputs.end()) return false;
  const RegionOutput& output = region.outputs[0];
  for (size_t axis = 0; axis < region.sizes.size(); ++axis) {
    if (region.sizes[axis] > 1 && output.view.strides[axis] != product->view.strides[axis]) return false;
  }
  return output.view.buffer == 0 && output.view.offset == 0 &&
         ByteWidth(region.steps[output.step].dtype) == ByteWidth(product->dtype);
}

Epilogue::Epilogue(Region region, const TileGrid& grid, const AxisInts& product_strides) {
  strides_.reserve((region.inputs.size() + region.outputs.size()) * region.sizes.size());
  const auto rebind = [&](RegionView& view, DType dtype) {
    buffers_.push_back(std::exchange(view.buffer, static_cast<int>(buffers_.size() - input_count_)));
    for (const int64_t stride : view.strides) strides_.push_back(stride * static_cast<int64_t>(ByteWidth(dtype)));
  };
  for (RegionInput& input : region.inputs) {
    if (IsTheProduct(input) && grid.count() > 1) input.view.strides = product_strides;
    rebind(input.view, input.dtype);
  }
  input_count_ = buffers_.size();
  for (RegionOutput& output : region.outputs) rebind(output.view, region.steps[output.step].dtype);
  kinds_.resize(grid.kind_count());
  for (int kind = grid.kind_count() - 1; kind > 0; --kind) {
    region.sizes = grid.SizesOfKind(kind);
    kinds_[kind] = CompileRegion(region);
  }
  region.sizes = grid.tile_sizes();
  kinds_[0] = CompileRegion(std::move(region));
}

void Epilogue::operator()(const Buffers& buffers, const TileGrid& grid, int64_t tile, const void* product,
                          void* scratch) const {
  const std::span inputs(static_cast<const void**>(scratch), input_count_);
  const std::span outputs(static_cast<void**>(scratch) + input_count_, buffers_.size() - input_count_);
  const size_t rank = grid.sizes().size();
  const auto offset = [&](size_t view) { return grid.Offset(tile, std::span(strides_).subspan(view * rank, rank)); };
  for (size_t i = 0; i < input_count_; ++i) {
    inputs[i] = buffers_[i] == kProductBuffer ? product : Advance(buffers.inputs[buffers_[i]], offset(i));
  }
  for (size_t i = input_count_; i < buffers_.size(); ++i) {
    outputs[i - input_count_] = Advance(buffers.outputs[buffers_[i]], offset(i));
  }
  kinds_[grid.KindOf(tile)].run({.inputs = inputs, .outputs = outputs});
}

}  // namespace opexpand::inline internal
