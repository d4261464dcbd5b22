// Index arithmetic for the rules that slide over, sample or step through a tensor.
#pragma once

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// The float type that positions and weights for x are computed in.
inline DType RealType(Value x) { return x.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32; }

// 0, 1, ..., count - 1 in a float type.
inline Value Ramp(Emitter& e, Operand count, DType dtype) { return e.Cast(Iota(e, count), dtype); }
// The vector, shaped to broadcast along that axis of a tensor of that rank.
Value AlongAxis(Value vector, int64_t axis, int64_t rank);

// 0 <= position < size.
Value IsInside(Value position, Value size);

// No op asserts. To fail on a bad index as its op does, a rule passes on the size of the axis, which is out of range.

// Throws if the indices are constant, and one of them can't be on that axis.
void CheckKnownIndices(Value indices, Value data, int64_t axis, bool may_count_from_end);
// For an op that refuses negative indices: these, made such that a Gather or ScatterND on that axis does too.
Value NeverFromEnd(Value indices, Value data, int64_t axis = 0);

}  // namespace opexpand::inline internal
