// The convolutions that have a faster method than the matrix product: depthwise ones, Winograd's, and those
// of bytes on clipped windows.
#pragma once

#include "opexpand/kernels/products/plane.h"
#include "opexpand/kernels/products/tiled_product.h"
#include "opexpand/kernels/products/weights.h"

namespace opexpand::products {

// `sizes` is the result's, channels last, and `dtype` the input's. Nullopt if no such method applies or pays.
std::optional<TiledProduct> TilePlane(const Plane& plane, int64_t groups, const AxisInts& sizes, DType dtype,
                                      const std::shared_ptr<const Filters>& filters, ProductFrame& frame);

}  // namespace opexpand::products
