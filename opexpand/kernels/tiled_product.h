// What MatMul and Conv each supply to the driver in product.cc: a way to compute their result one tile at a time.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "opexpand/kernels/product.h"
#include "opexpand/kernels/tile_grid.h"

namespace opexpand::inline internal {

class PackedWeights;

// The call's inputs, in its order; null where one is absent. None is a 16-bit float.
using Operands = std::array<const void*, 3>;

struct TileKernel {
  // `target` is where the tile's first element goes.
  std::function<void(const Operands& operands, int64_t tile, void* target, void* scratch)> run;
  int64_t scratch_bytes = 0;
};

// The tiles depend on shapes alone, and one thread computes each, so results don't depend on the thread count.
struct TiledProduct {
  TileGrid grid;
  int64_t depth;  // How many products each element of the result sums.
  std::function<TileKernel(const Ints& target_strides)> compile;
};

// A matrix or a stack of them: at least two axes.
struct MatrixStack {
  Ints sizes;
  Ints strides;

  // Whether TileMatMul can take it: its matrices lie row by row or column by column.
  bool IsRegular() const;
};

// `sizes` is the result's, with both matrix axes. `weights` is null unless operand 1 is a constant.
TiledProduct TileMatMul(DType dtype, const MatrixStack& a, const MatrixStack& b, const Ints& sizes,
                        const std::shared_ptr<PackedWeights>& weights);
TiledProduct TileConv(DType dtype, const Call& call, const ProductFusion& fusion,
                      const std::shared_ptr<PackedWeights>& weights);

}  // namespace opexpand::inline internal
