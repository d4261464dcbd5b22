// Takes evenly spaced elements of an axis, for a backend whose Slice has no step but 1.
#pragma once

#include "opexpand/emitter/emitter.h"
#include "opexpand/infer/slice.h"

namespace opexpand::inline internal {

// With Reshape, Concat and such slices alone. For another step than 1, the size of the axis must be fixed.
Value InUnitSteps(Value x, int64_t axis, const SliceRange& range);

}  // namespace opexpand::inline internal
