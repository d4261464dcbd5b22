// A convolution of bytes on the image as it lies. Each window is clipped to the image, so padding is neither copied nor
// multiplied. On an image of 7 x 7, that is a sixth of the products of a 3 x 3 kernel.
#pragma once

#include "opexpand/kernels/products/panels.h"
#include "opexpand/kernels/products/plane.h"

namespace opexpand::products {

// Whether it can, and gains by it.
bool ClipsWindows(const Plane& plane);

// The image is uint8, the filters are for kQuads, and the results are int32.
void ConvolveClipped(const Plane& plane, const Panels& filters, const PlaneTile& tile);

}  // namespace opexpand::products
