// Cuts a tensor into boxes of one size, clipped at the far edges, and numbers them in row-major order.
#pragma once

#include <cstdint>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

class TileGrid {
 public:
  // No size may be 0.
  TileGrid(Ints sizes, Ints tile_sizes);

  const Ints& sizes() const { return sizes_; }
  const Ints& tile_sizes() const { return tile_sizes_; }
  int64_t count() const { return ElementCount(counts_); }

  // Where the tile starts: along one axis, and in a tensor with these strides.
  int64_t Origin(int64_t tile, size_t axis) const { return tile / periods_[axis] % counts_[axis] * tile_sizes_[axis]; }
  int64_t Offset(int64_t tile, const Ints& strides) const;

  // Tiles of one kind are clipped along the same axes, and so have the same sizes.
  int kind_count() const { return 1 << clipped_axes_.size(); }
  int KindOf(int64_t tile) const;
  Ints SizesOfKind(int kind) const;

 private:
  Ints sizes_;
  Ints tile_sizes_;
  Ints counts_;
  Ints periods_;
  Ints clipped_axes_;
};

// The size of the parts when `size` is cut as evenly as may be into parts of about `limit` at most, each but the
// last a multiple of `multiple`.
int64_t EvenPart(int64_t size, int64_t limit, int64_t multiple = 1);

}  // namespace opexpand::inline internal
