// The convolution in which each channel has one filter of its own, or a group of a few channels has as many.
#pragma once

#include "opexpand/ir/dtype.h"
#include "opexpand/kernels/products/plane.h"

namespace opexpand::products {

// So many results of a row are computed together.
inline constexpr int kDepthwiseColumns = 7;

struct Depthwise {
  Plane plane;
  DType dtype;           // Of the image: float32, or bytes, which count less their zero point.
  int64_t members;       // The channels of a group, which divide a vector's lanes.
  const float* weights;  // A row of filters for each tap and member.
};

void ConvolveDepthwise(const Depthwise& conv, const PlaneTile& tile);

}  // namespace opexpand::products
