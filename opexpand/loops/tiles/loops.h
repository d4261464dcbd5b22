// Loops over one row of a tile, for the ops and types that chains lack, and the copies that make a tile dense.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "opexpand/loops/region.h"

namespace opexpand::tiles {

// out[i] = f(in[0][i & mask[0]], ...) for i below count; a reduction writes only out[0].
struct LoopRow {
  std::array<const void*, 3> in;
  std::array<int64_t, 3> mask;
  void* out;
  int64_t count;
};

using Loop = void (*)(const LoopRow& row);

// For operands of this type, other than the condition of a Where. Null if the op lacks the type. No 16-bit floats.
Loop FindScalarLoop(RegionOp op, DType dtype);
// For elements of 1, 2, 4 or 8 bytes.
Loop FindCopyLoop(size_t width);
// Floats saturate as integers, and NaN becomes 0. No 16-bit floats.
Loop FindCastLoop(DType from, DType to);

// Short stretches of a strided tensor, and their dense copy.
struct Runs {
  const int64_t* offsets;  // Of each run in the tensor, in bytes.
  int64_t count;
  int64_t length;  // In elements.
  int64_t step;    // Between a run's elements in the tensor, in bytes.
  int64_t pitch;   // Between runs in the copy, in bytes.
  size_t width;    // Of an element.
};

// May read the tensor anywhere from a run's start up to `tensor_end`.
void Gather(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense);
void Scatter(const Runs& runs, const std::byte* dense, std::byte* tensor);

}  // namespace opexpand::tiles
