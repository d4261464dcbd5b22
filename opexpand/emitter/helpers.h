// Small formulas that many rules share.
#pragma once

#include <limits>

#include "opexpand/emitter/emitter.h"

namespace opexpand {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// 0, 1, ..., count - 1 as int64, followed by axes of size 1, so that it broadcasts along an inner axis.
Value Iota(Emitter& e, Operand count, int64_t trailing_axes = 0);
// Each element's position along that axis of x, shaped to broadcast against x.
Value PositionsAlong(Value x, int64_t axis);
// Adds axes of size 1 at the end.
Value AppendAxes(Value x, int64_t count);
// A vector with an entry for each channel, shaped to broadcast against x, which is [N, C, ...].
Value PerChannel(Value vector, Value x);
Value Flip(Value x, int64_t axis);
// An int64 index that counts from the start, of one that may count from the end.
Value FromStart(Value index, Operand size);

// Bool and the integers that few runtimes compute in, as int32 or int64; uint64 wraps. Other types stay.
Value AsCommonType(Value x);
// Where, for every type: runtimes lack it for bool and most integers. `yes` gives the type.
Value Select(Value condition, Value yes, Operand no);

// log(1 + x) for a finite x, and exp(x) - 1. Both are accurate near 0.
Value Log1p(Value x);
Value Expm1(Value x);

}  // namespace opexpand
