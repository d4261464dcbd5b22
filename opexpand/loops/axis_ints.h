// A size or a stride for each axis. Kernels are made for each new shape, so these avoid the heap at usual ranks.
#pragma once

#include <span>

#include <boost/container/small_vector.hpp>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

class AxisInts : public boost::container::small_vector<int64_t, 5> {
 public:
  using small_vector::small_vector;
  AxisInts() = default;
  AxisInts(const Ints& values) : small_vector(values.begin(), values.end()) {}

  Ints ToInts() const { return {begin(), end()}; }
};

// As DenseStrides.
inline AxisInts DenseAxisStrides(std::span<const int64_t> sizes) {
  AxisInts strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

}  // namespace opexpand::inline internal
