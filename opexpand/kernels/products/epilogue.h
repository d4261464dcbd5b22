// The region that follows a MatMul or a Conv, run on each tile of the product while that is in the cache.
#pragma once

#include <cstdint>
#include <vector>

#include "opexpand/kernels/products/product.h"
#include "opexpand/kernels/products/tile_grid.h"

namespace opexpand::inline internal {

bool ReadsProduct(const RegionStep& step);
// The region that only stores the product.
Region StoreProduct(DType dtype, const Ints& sizes);
// The same region, for a product that is held in float32 and not in its 16-bit type.
Region ReadingFloat32(const Region& narrow);
bool CanRunOnTiles(const Region& region, const TileGrid& grid);

// Each view becomes a buffer of its own, so that it can move with the tile.
class Epilogue {
 public:
  Epilogue(Region region, TileGrid grid);

  int64_t scratch_bytes() const { return (std::ssize(inputs_) + std::ssize(outputs_)) * sizeof(void*); }
  // `product` is this tile's.
  void operator()(const Buffers& buffers, int64_t tile, const void* product, void* scratch) const;

 private:
  struct Binding {
    RegionView view;
    int64_t width;
  };

  TileGrid grid_;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
  std::vector<SizedKernel> kinds_;
};

}  // namespace opexpand::inline internal
