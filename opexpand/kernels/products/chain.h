// Two matrix products, of which the second multiplies what the first and its epilogue give. They run block of rows by
// block of rows, so that the tensor between them is never stored: attention, for any formula of the scores, or an MLP.
#pragma once

#include "opexpand/kernels/products/product.h"

namespace opexpand::inline internal {

// The two have the same axes before their columns, and floats for factors. The first has one dense output.
struct ProductChain {
  MatMulWork first;
  MatMulWork second;
  int first_inputs;  // The kernel's inputs are so many of the first's, and then the second's.
  int second_inputs;
};

// For a middle tensor of these sizes.
bool IsWorthChaining(int64_t rows, int64_t columns, bool has_weights);
// Where that is not worth it, the two run in turn.
SizedKernel CompileChain(ProductChain chain);

}  // namespace opexpand::inline internal
