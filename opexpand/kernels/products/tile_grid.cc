#include "opexpand/kernels/products/tile_grid.h"

#include <algorithm>
#include <utility>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

TileGrid::TileGrid(Ints sizes, Ints tile_sizes) : sizes_(std::move(sizes)), tile_sizes_(std::move(tile_sizes)) {
  for (int64_t axis = 0; axis < std::ssize(sizes_); ++axis) {
    counts_.push_back(DivideUp(sizes_[axis], tile_sizes_[axis]));
    if (sizes_[axis] % tile_sizes_[axis] != 0) clipped_axes_.push_back(axis);
  }
  periods_ = DenseStrides(counts_);
}

int64_t TileGrid::Offset(int64_t tile, const Ints& strides) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (counts_[axis] > 1) offset += Origin(tile, axis) * strides[axis];
  }
  return offset;
}

int TileGrid::KindOf(int64_t tile) const {
  int kind = 0;
  for (size_t bit = 0; bit < clipped_axes_.size(); ++bit) {
    const int64_t axis = clipped_axes_[bit];
    if (Origin(tile, axis) + tile_sizes_[axis] > sizes_[axis]) kind |= 1 << bit;
  }
  return kind;
}

Ints TileGrid::SizesOfKind(int kind) const {
  Ints sizes = tile_sizes_;
  for (size_t bit = 0; bit < clipped_axes_.size(); ++bit) {
    const int64_t axis = clipped_axes_[bit];
    if (((kind >> bit) & 1) != 0) sizes[axis] = sizes_[axis] % tile_sizes_[axis];
  }
  return sizes;
}

int64_t EvenPart(int64_t size, int64_t limit, int64_t multiple) {
  const int64_t parts = DivideUp(size, std::max<int64_t>(1, limit));
  return std::min(size, RoundUp(DivideUp(size, parts), multiple));
}

}  // namespace opexpand::inline internal
