// What chains of matrix products and of convolutions share: how a link's operands move with a block of its rows.
#pragma once

#include <vector>

#include "opexpand/kernels/products/product.h"

namespace opexpand::inline internal {

// How far a buffer moves along each axis before the columns, in bytes.
AxisInts Moving(const AxisInts& strides, size_t axes, DType dtype);
// Of `count` inputs. Only those that the epilogue reads are filled in.
std::vector<AxisInts> InputMoves(const ProductWork& work, size_t axes, int count);
// The product has this type and these sizes.
std::vector<AxisInts> OutputMoves(const ProductWork& work, DType dtype, const AxisInts& sizes);

// Makes it one thread's work on a block of these sizes. A `middle` link's result is a dense block too.
void RestrictToBlock(ProductWork& work, const AxisInts& sizes, bool is_middle);

// One kernel after the other, with all of the middle tensor in scratch memory. That is the second's first input.
SizedKernel InTurn(SizedKernel first, SizedKernel second, int first_inputs, int second_inputs, int64_t middle_bytes);

}  // namespace opexpand::inline internal
