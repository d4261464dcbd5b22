#include "opexpand/kernels/products/epilogue.h"

#include <algorithm>
#include <utility>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

bool ReadsProduct(const RegionStep& step) { return step.op == RegionOp::kInput && step.view.buffer == kProductBuffer; }

Region StoreProduct(DType dtype, const Ints& sizes) {
  Region region = {.sizes = sizes};
  const int product = region.AddInput(dtype, {.buffer = kProductBuffer, .strides = DenseStrides(sizes)});
  region.outputs.push_back({product, {.strides = DenseStrides(sizes)}});
  return region;
}

Region ReadingFloat32(const Region& narrow) {
  Region region = {.sizes = narrow.sizes, .row_rank = narrow.row_rank, .outputs = narrow.outputs};
  std::vector<int> moved;
  for (RegionStep step : narrow.steps) {
    for (int& operand : step.operands) operand = moved[operand];
    if (ReadsProduct(step)) {
      moved.push_back(region.AddStep(RegionOp::kCast, step.dtype, {region.AddInput(DType::kFloat32, step.view)}));
    } else {
      moved.push_back(static_cast<int>(region.steps.size()));
      region.steps.push_back(std::move(step));
    }
  }
  for (RegionOutput& output : region.outputs) output.step = moved[output.step];
  return region;
}

bool CanRunOnTiles(const Region& region, const TileGrid& grid) {
  if (region.sizes != grid.sizes()) return false;
  const Ints dense = DenseStrides(region.sizes);
  for (int64_t axis = 0; axis < std::ssize(dense); ++axis) {
    if (region.sizes[axis] == 1) continue;
    const bool is_cut = grid.tile_sizes()[axis] < region.sizes[axis];
    const bool in_row = axis >= std::ssize(dense) - region.row_rank;
    for (const RegionStep& step : region.steps) {
      if (ReadsProduct(step) && (step.view.offset != 0 || step.view.strides[axis] != dense[axis])) return false;
      if (IsReduction(step.op) && is_cut && in_row) return false;
    }
    // Two tiles must not write the same element.
    const auto is_shared = [&](const RegionOutput& output) { return output.view.strides[axis] == 0; };
    if (is_cut && std::ranges::any_of(region.outputs, is_shared)) return false;
  }
  return true;
}

Epilogue::Epilogue(Region region, TileGrid grid) : grid_(std::move(grid)) {
  const auto rebind = [](RegionView& view, DType dtype, std::vector<Binding>& bindings) {
    bindings.push_back({view, static_cast<int64_t>(ByteWidth(dtype))});
    view.buffer = static_cast<int>(bindings.size()) - 1;
  };
  for (RegionStep& step : region.steps) {
    if (ReadsProduct(step) && grid_.count() > 1) step.view.strides = DenseStrides(grid_.tile_sizes());
    if (step.op == RegionOp::kInput) rebind(step.view, step.dtype, inputs_);
  }
  for (RegionOutput& output : region.outputs) rebind(output.view, region.steps[output.step].dtype, outputs_);
  for (int kind = 0; kind < grid_.kind_count(); ++kind) {
    region.sizes = grid_.SizesOfKind(kind);
    kinds_.push_back(CompileRegion(region));
  }
}

void Epilogue::operator()(const Buffers& buffers, int64_t tile, const void* product, void* scratch) const {
  const std::span inputs(static_cast<const void**>(scratch), inputs_.size());
  const std::span outputs(static_cast<void**>(scratch) + inputs_.size(), outputs_.size());
  const auto offset = [&](const Binding& binding) { return grid_.Offset(tile, binding.view.strides) * binding.width; };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int buffer = inputs_[i].view.buffer;
    inputs[i] = buffer == kProductBuffer ? product : Advance(buffers.inputs[buffer], offset(inputs_[i]));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = Advance(buffers.outputs[outputs_[i].view.buffer], offset(outputs_[i]));
  }
  kinds_[grid_.KindOf(tile)].run({.inputs = inputs, .outputs = outputs});
}

}  // namespace opexpand::inline internal
