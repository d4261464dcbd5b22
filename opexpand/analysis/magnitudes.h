// The magnitudes at which a number stops being data, and stands for infinity.
#pragma once

#include <cmath>

#include "opexpand/ir/dtype.h"

namespace opexpand::inline internal {

// The least that a model fills a mask with, as BERT does, and that fill with a score added to it.
inline constexpr double kLeastMaskFill = 1e4;
inline constexpr double kLeastMaskedScore = 9e3;
// No score, scale or count is so large.
inline constexpr double kBeyondData = 1e8;
// From here on it is a type's own extreme, or what a little arithmetic leaves of that.
inline constexpr double kNearFloat16Limit = 6e4;
inline constexpr double kNearFloat32Limit = 1e30;

// A fill that two masks and a score can be added in, without an overflow: 30,720 in float16.
inline double FiniteMaskFill(DType dtype) { return std::ldexp(15, std::ilogb(LargestValue(dtype)) - 4); }

}  // namespace opexpand::inline internal
