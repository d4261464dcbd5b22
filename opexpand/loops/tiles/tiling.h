// How a region's index space is cut into tiles, and how a strided view lies within one.
#pragma once

#include <cstdint>
#include <optional>

#include <boost/container/static_vector.hpp>

#include "opexpand/ir/limits.h"
#include "opexpand/loops/region.h"

namespace opexpand::tiles {

inline constexpr int64_t kLongestWholeRow = 16384;  // A longer row is reduced in several passes.

// A tile is worked on as a matrix. A value is computed and kept only along the sides on which it varies.
using Extent = int;
inline constexpr Extent kOne = 0;
inline constexpr Extent kColumns = 1;
inline constexpr Extent kRows = 2;
inline constexpr Extent kFull = kRows | kColumns;

// What a reduction of no elements gives.
Tensor EmptyReduction(RegionOp op, DType dtype);

// The same region with no axis of size 0 or 1, and with neighbouring axes merged where every view allows it. At least
// one axis is left. Reductions over one element or none are gone, and row_rank is 0 if no reduction is left.
Region Simplified(Region region);

struct Tiling {
  using Axes = boost::container::static_vector<int, limits::kRank>;

  AxisInts sizes;  // Of the region.
  // Of a whole tile. Only the first axis above 1 and the last can be cut short at the region's edge.
  AxisInts tile;
  int first_column_axis = 0;  // The axes before it make a tile's rows.
  // The tiles, in row-major order, that one row of the reductions spans. If 1, the tile's rows are such rows.
  int64_t tiles_per_row = 1;

  // Aims at tiles of `elements` elements. The region is Simplified.
  static Tiling Choose(const Region& region, int64_t elements);

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t TilesAlong(int axis) const { return (sizes[axis] + tile[axis] - 1) / tile[axis]; }
  int64_t tile_count() const;
  // The axes along which a value of this extent has more than one element in a tile.
  Axes AxesOf(Extent extent) const;
  int64_t ElementsOf(Extent extent) const;

  Extent ExtentOf(const AxisInts& strides) const;
  int64_t BytesOf(const AxisInts& strides, size_t width) const;
  // Whether an output is so large that it had better bypass the caches.
  bool Streams(const AxisInts& strides, size_t width) const;
  // The innermost axis with several tiles, or else 0.
  int LastCutAxis() const;
  // From one tile to the next, but for the edges.
  int64_t StepToNextTile(const AxisInts& strides) const;
  bool RepeatsInNextTile(const AxisInts& strides) const { return tile_count() > 1 && StepToNextTile(strides) == 0; }
  // The stride between a tile's rows, if loops can work on the view where it lies.
  std::optional<int64_t> DirectRowStride(const AxisInts& strides) const;
  // Whether the view's elements within a tile lie as in the workspace.
  bool IsDense(const AxisInts& strides, Extent extent) const;
};

}  // namespace opexpand::tiles
