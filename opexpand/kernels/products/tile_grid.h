// Cuts a tensor into boxes of one size, clipped at the far edges, and numbers them in row-major order.
#pragma once

#include <cstdint>
#include <span>

#include <boost/container/small_vector.hpp>

#include "opexpand/loops/axis_ints.h"

namespace opexpand::inline internal {

class TileGrid {
 public:
  // No size may be 0.
  TileGrid(AxisInts sizes, AxisInts tile_sizes);

  const AxisInts& sizes() const { return sizes_; }
  const AxisInts& tile_sizes() const { return tile_sizes_; }
  int64_t count() const { return count_; }

  // Where the tile starts: along one axis, and in a tensor with these strides, which are 0 after their end.
  int64_t Origin(int64_t tile, size_t axis) const;
  int64_t Offset(int64_t tile, std::span<const int64_t> strides) const;

  // Tiles of one kind are clipped along the same axes, and so have the same sizes.
  int kind_count() const { return kind_count_; }
  int KindOf(int64_t tile) const;
  AxisInts SizesOfKind(int kind) const;

 private:
  // An axis with several tiles, or with one that is clipped.
  struct Cut {
    size_t axis;
    int64_t tile_size;
    int64_t count;
    int kind;  // Its bit, if the last tile is clipped; else 0.
  };

  // Calls visit(cut, the tile's index along it).
  template <class Visit>
  void ForEachCut(int64_t tile, const Visit& visit) const;

  AxisInts sizes_;
  AxisInts tile_sizes_;
  boost::container::small_vector<Cut, 3> cuts_;  // The last axis comes first.
  int64_t count_ = 1;
  int kind_count_ = 1;
};

// The size of the parts when `size` is cut as evenly as may be into parts of about `limit` at most, each but the
// last a multiple of `multiple`.
int64_t EvenPart(int64_t size, int64_t limit, int64_t multiple = 1);

AxisInts Scaled(std::span<const int64_t> strides, int64_t factor);

}  // namespace opexpand::inline internal
