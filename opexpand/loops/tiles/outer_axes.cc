#include "opexpand/loops/tiles/outer_axes.h"

#include <algorithm>

namespace opexpand::tiles {
namespace {

// A tile takes in no further axis once it has half as many elements.
constexpr int64_t kLeastSlice = 1024;

int CountOfOuterAxes(const Region& region) {
  int count = static_cast<int>(region.sizes.size()) - region.row_rank - 1;
  while (count > 0 && ElementCount(std::span(region.sizes).subspan(count)) < kLeastSlice) --count;
  // Two slices must not write the same element.
  for (const RegionOutput& output : region.outputs) {
    count = std::min(count, static_cast<int>(std::ranges::find(output.view.strides, 0) - output.view.strides.begin()));
  }
  return std::max(count, 0);
}

}  // namespace

OuterAxes::OuterAxes(Region& region) {
  const int rank = CountOfOuterAxes(region);
  if (rank == 0) return;
  const auto move_outer = [rank](AxisInts& from, auto& to) {
    to.insert(to.end(), from.begin(), from.begin() + rank);
    from.erase(from.begin(), from.begin() + rank);
  };
  const auto take = [&](RegionView& view) {
    buffers_.push_back(view.buffer);
    view.buffer = static_cast<int>(buffers_.size()) - 1;
    move_outer(view.strides, strides_);
  };
  move_outer(region.sizes, sizes_);
  count_ = ElementCount(sizes_);
  for (RegionInput& input : region.inputs) take(input.view);
  for (RegionOutput& output : region.outputs) take(output.view);
}

int64_t OuterAxes::OffsetOf(int view, std::span<const int64_t> index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) offset += index[axis] * strides_[view * sizes_.size() + axis];
  return offset;
}

void OuterAxes::IndexOf(int64_t slice, std::span<int64_t> index) const {
  for (size_t axis = sizes_.size(); axis-- > 0; slice /= sizes_[axis]) index[axis] = slice % sizes_[axis];
}

}  // namespace opexpand::tiles
