// Which elements a Slice takes: the one place that knows how ONNX clamps its starts and ends.
#pragma once

#include <vector>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

// The indices start, start + step, ..., `count` of them. The step is 1 where count < 2, and the start 0 where it is 0.
struct SliceRange {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
  bool operator==(const SliceRange&) const = default;
};

// Along one axis. Throws if the step is 0.
SliceRange ResolveSlice(int64_t size, int64_t start, int64_t end, int64_t step);

// One range for each axis of `sizes`, from Slice's inputs. Empty `axes` or `steps` stand for absent ones.
std::vector<SliceRange> ResolveSlices(const Ints& sizes, const Ints& starts, const Ints& ends, const Ints& axes,
                                      const Ints& steps);

// The count of ResolveSlice, where not all of its arguments are fixed.
Dim SlicedSize(const Dim& size, const Dim& start, const Dim& end, const Dim& step);

}  // namespace opexpand::inline internal
