// Formulas along an axis, and on lists of axes that are known only at run time.
#pragma once

#include "opexpand/emitter/emitter.h"

namespace opexpand::inline internal {

// Combines each element with all before it along the axis, by a binary op such as "Mul", in log2(size) steps. With
// `keys`, a sorted vector along that axis, it starts afresh wherever the key changes.
Value PrefixScan(Emitter& e, std::string_view combine, Value x, int64_t axis, Value keys = {});
Value PrefixScan(Emitter& e, const std::function<Value(Value, Value)>& combine, Value x, int64_t axis, Value keys = {});

// The vector `axes`, counted from the start. A run fails if one of them is out of range.
Value AxesFromStart(Emitter& e, Value axes, int64_t rank);

// For each of `rank` axes, whether the vector `axes`, which may be known only at run time, names it.
Value AxisMask(Emitter& e, Value axes, int64_t rank);

// The entries of `sizes` that the vector `axes` does not name.
Value WithoutAxes(Emitter& e, Value sizes, Value axes);

}  // namespace opexpand::inline internal
