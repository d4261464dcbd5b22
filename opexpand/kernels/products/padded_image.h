// Stages a product's left factor with its padding in place, and bytes in the form that the kernel multiplies.
#pragma once

#include "opexpand/kernels/products/panels.h"
#include "opexpand/kernels/products/tiled_product.h"

namespace opexpand::products {

struct PaddedImage {
  // The source is dense, of sizes [images, spatial..., channels], and of float32, int8 or uint8. Pads are in ONNX's
  // order, and hold the source's zero point, which lies in the slot kParameter.
  PaddedImage(DType dtype, Arithmetic arithmetic, const AxisInts& sizes, const AxisInts& pads);

  std::optional<Staging> staging;  // Unset if the source can be read as it lies.
  AxisInts strides;                // In bytes, for all axes but the channels.
  int64_t pixel_words;
  uint8_t flip;  // The bits that make a byte unsigned.
};

}  // namespace opexpand::products
