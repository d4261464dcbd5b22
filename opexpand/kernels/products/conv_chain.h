// A depthwise Conv and the pointwise one before or after it. They run band of rows by band of rows, so that the image
// between them stays in the cache.
#pragma once

#include "opexpand/kernels/products/product.h"

namespace opexpand::inline internal {

// The first has one dense output, which is the second's image.
struct ConvChain {
  ConvWork first;
  ConvWork second;
  int first_inputs;  // The kernel's inputs are so many of the first's, and then the second's.
  int second_inputs;
};

// Whatever the sizes of their images. A pointwise Conv goes with the neighbour on its wider side.
bool MayChain(const ConvWork& first, const ConvWork& second);
// Whether a middle image of so many elements would leave the cache.
bool IsWorthBands(int64_t elements);
// Where it would not, the two run in turn.
SizedKernel CompileChain(ConvChain chain);

}  // namespace opexpand::inline internal
