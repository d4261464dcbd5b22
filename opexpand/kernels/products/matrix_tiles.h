// Cuts a matrix product into tiles, and runs each on the matrix kernel. A Conv is such a product too.
#pragma once

#include "opexpand/kernels/products/panels.h"
#include "opexpand/kernels/products/tiled_product.h"

namespace opexpand::products {

// The result's last axis is its columns. Strides are in bytes, along its other axes.
struct MatrixProduct {
  Arithmetic arithmetic = Arithmetic::kFloats;
  AxisInts sizes;
  AxisInts a_strides;
  AxisInts b_strides;
  AxisInts runs = {0};  // Of one row of the left factor; see Multiplication.
  int64_t run_words = 0;
  Panels b;  // Without data, it lies in the slot kRight.
  // Each equal share of the columns has factors of its own, so far apart.
  int64_t groups = 1;
  int64_t a_group_bytes = 0;
  int64_t b_group_bytes = 0;
  // For kQuads: the byte in the slot kParameter, or 0, is the left factor's zero point once these bits are flipped.
  uint8_t a_flip = 0;
};

// Has the tile take whole axes, from the rows outwards, and a part of one more, for about `limit` rows. Returns how
// many.
int64_t TakeRows(const AxisInts& sizes, int64_t limit, AxisInts& tile);
// `shared_rows` have one right factor.
AxisInts MatrixTileSizes(const AxisInts& sizes, int64_t depth, int64_t shared_rows, int64_t column_multiple);
int64_t MatrixTileCost(const AxisInts& tile_sizes, int64_t depth);
// The first of the axes before the columns along which the right factor stays the same.
size_t FirstSharedAxis(const AxisInts& sizes, const AxisInts& b_strides);

TiledProduct TileMatrixProduct(MatrixProduct product);

}  // namespace opexpand::products
