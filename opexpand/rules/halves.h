// What the rules for backends that compute in float16 share.
#pragma once

#include "opexpand/emitter/emitter.h"

namespace opexpand::inline internal {

inline constexpr double kLeastNormalHalf = 0x1p-14;

// NPUs divide through a reciprocal, which they flush to 0 unless it is normal.
inline Value AsHalfDivisor(Value magnitude, double least = kLeastNormalHalf) {
  Emitter& e = magnitude.emitter();
  return e.Min(e.Max(magnitude, least), 0.5 / kLeastNormalHalf);
}

}  // namespace opexpand::inline internal
