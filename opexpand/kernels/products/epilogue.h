// The region that follows a MatMul or a Conv, run on each tile of the product while that is in the cache.
#pragma once

#include <cstdint>

#include <boost/container/small_vector.hpp>

#include "opexpand/kernels/products/product.h"
#include "opexpand/kernels/products/tile_grid.h"

namespace opexpand::inline internal {

inline bool IsTheProduct(const RegionInput& input) { return input.view.buffer == kProductBuffer; }
// The region that only stores the product.
Region StoreProduct(DType dtype, const AxisInts& sizes);
// The same region, for a product that is held in float32 and not in its 16-bit type.
Region ReadingFloat32(const Region& narrow);
bool CanRunOnTiles(const Region& region, const TileGrid& grid);
// For such a region, whether the product may lie in its output and be overwritten there.
bool CanRunInPlace(const Region& region);

// Each view becomes a buffer of its own, so that it can move with the tile.
class Epilogue {
 public:
  Epilogue(Region region, const TileGrid& grid, const AxisInts& product_strides);

  int64_t scratch_bytes() const { return std::ssize(buffers_) * sizeof(void*); }
  // The grid is the same again, and `product` is this tile's.
  void operator()(const Buffers& buffers, const TileGrid& grid, int64_t tile, const void* product, void* scratch) const;

 private:
  boost::container::small_vector<int, 8> buffers_;  // Of the inputs, and then of the outputs.
  size_t input_count_ = 0;
  Ints strides_;  // Of each of them along each axis, in bytes.
  boost::container::small_vector<SizedKernel, 2> kinds_;
};

}  // namespace opexpand::inline internal
