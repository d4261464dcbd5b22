// Compares a result with its reference.
#pragma once

#include <string>

#include "opexpand/ir/tensor.h"

namespace opexpand {

// Two elements match if |actual - expected| <= atol + rtol * |expected|, or both are NaN or the same infinity.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

// For a result that was computed in the dtype `precision`. A small element inherits the rounding errors of the large
// ones that it was summed from, so atol grows with the largest expected element. Zero unless `expected` holds floats.
Tolerance DefaultTolerance(DType precision, const Tensor& expected);
inline Tolerance DefaultTolerance(const Tensor& expected) { return DefaultTolerance(expected.dtype(), expected); }

struct Comparison {
  // Empty if all elements match; otherwise how many don't, and both values where they are furthest out.
  std::string mismatch;
  double largest_error = 0;  // Infinite where only one side is finite, or the types differ.
  double cosine = 1;         // Of the angle between the two, over the elements that are finite in both.

  bool matches() const { return mismatch.empty(); }
};

// Dtypes and shapes must be the same. Types that opexpand does not compute in are compared byte by byte.
Comparison Compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance);
inline Comparison Compare(const Tensor& actual, const Tensor& expected) {
  return Compare(actual, expected, DefaultTolerance(expected));
}

// The same values in another compute type. Any other tensor is returned as it is.
Tensor Converted(const Tensor& tensor, DType dtype);

}  // namespace opexpand
