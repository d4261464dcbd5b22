// Integers that are narrower than a byte, stored low bits first.
#pragma once

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

inline constexpr DTypeSet kSubByteIntegers = {DType::kInt4, DType::kUInt4, DType::kInt2, DType::kUInt2};

// The first `count` powers of the radix, from 1 on. They wrap around as int64 does.
Ints Powers(int64_t radix, int64_t count);

// A constant of a sub-byte type as int8 or uint8. Any other value, or an absent one, stays as it is.
Value WidenToBytes(Value x);
// A uint8 constant whose elements are below 16, as uint4.
Value NarrowToNibbles(Value x);
// The fields of `bits` bits in a uint8 tensor, as uint8 along its last axis, cut to `count`.
Value UnpackFields(Value bytes, int64_t bits, Operand count);

}  // namespace opexpand::inline internal
