// Copies elements between two strided layouts: the loop behind transposes, slices and concatenation.
#pragma once

#include <cstddef>
#include <cstdint>

#include "opexpand/loops/axis_ints.h"

namespace opexpand::inline internal {

// Like memcpy, on several threads if it is large. The two may be the same place, and null if there are no bytes.
void CopyBytes(const void* from, void* to, int64_t bytes);

class StridedCopy {
 public:
  // Strides count elements of `width` bytes. Those of the source may be zero or negative.
  StridedCopy(size_t width, const AxisInts& sizes, const AxisInts& from_strides, const AxisInts& to_strides);

  // Each points at the element whose index is all zeros.
  void operator()(const void* from, void* to) const;

  struct Axis {
    int64_t size = 1;
    int64_t from = 1;
    int64_t to = 1;
  };

 private:
  int64_t width_;
  // The copy is a stack of planes, each cut into blocks.
  AxisInts plane_sizes_;
  AxisInts plane_from_;
  AxisInts plane_to_;
  int64_t planes_ = 0;
  Axis rows_;
  Axis columns_;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  void (*copy_block_)(const void* from, void* to, Axis rows, Axis columns) = nullptr;
};

// For 32-bit elements that are adjacent down the source's columns and along the target's rows: 4 by 4 in registers.
// The source need not be aligned.
void TransposeWords(const void* from, void* to, StridedCopy::Axis rows, StridedCopy::Axis columns);

}  // namespace opexpand::inline internal
