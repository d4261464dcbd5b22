#include "opexpand/kernels/products/tile_grid.h"

#include <algorithm>
#include <utility>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

TileGrid::TileGrid(AxisInts sizes, AxisInts tile_sizes) : sizes_(std::move(sizes)), tile_sizes_(std::move(tile_sizes)) {
  for (size_t axis = sizes_.size(); axis-- > 0;) {
    if (sizes_[axis] == tile_sizes_[axis]) continue;
    const bool is_clipped = sizes_[axis] % tile_sizes_[axis] != 0;
    cuts_.push_back({axis, tile_sizes_[axis], DivideUp(sizes_[axis], tile_sizes_[axis]), is_clipped ? kind_count_ : 0});
    count_ *= cuts_.back().count;
    if (is_clipped) kind_count_ *= 2;
  }
}

template <class Visit>
void TileGrid::ForEachCut(int64_t tile, const Visit& visit) const {
  for (const Cut& cut : cuts_) {
    const int64_t outer = tile < cut.count ? 0 : tile / cut.count;
    visit(cut, tile - outer * cut.count);
    tile = outer;
  }
}

int64_t TileGrid::Origin(int64_t tile, size_t axis) const {
  int64_t origin = 0;
  ForEachCut(tile, [&](const Cut& cut, int64_t index) { origin += cut.axis == axis ? index * cut.tile_size : 0; });
  return origin;
}

int64_t TileGrid::Offset(int64_t tile, std::span<const int64_t> strides) const {
  int64_t offset = 0;
  ForEachCut(tile, [&](const Cut& cut, int64_t index) {
    if (cut.axis < strides.size()) offset += index * cut.tile_size * strides[cut.axis];
  });
  return offset;
}

int TileGrid::KindOf(int64_t tile) const {
  int kind = 0;
  ForEachCut(tile, [&](const Cut& cut, int64_t index) { kind |= index + 1 == cut.count ? cut.kind : 0; });
  return kind;
}

AxisInts TileGrid::SizesOfKind(int kind) const {
  AxisInts sizes = tile_sizes_;
  for (const Cut& cut : cuts_) {
    if ((kind & cut.kind) != 0) sizes[cut.axis] = sizes_[cut.axis] % cut.tile_size;
  }
  return sizes;
}

int64_t EvenPart(int64_t size, int64_t limit, int64_t multiple) {
  const int64_t parts = DivideUp(size, std::max<int64_t>(1, limit));
  return std::min(size, RoundUp(DivideUp(size, parts), multiple));
}

AxisInts Scaled(std::span<const int64_t> strides, int64_t factor) {
  AxisInts scaled;
  scaled.reserve(strides.size());
  for (const int64_t stride : strides) scaled.push_back(stride * factor);
  return scaled;
}

}  // namespace opexpand::inline internal
