// Values that are chosen to bring out a difference.
#pragma once

#include <functional>
#include <string>

#include "opexpand/ir/tensor.h"
#include "opexpand/measure/random.h"

namespace opexpand::inline internal {

enum class ValueKind {
  // In the order of how much they tend to show.
  kMixed,
  kThresholds,
  kZeros,
  kSmall,
  kTies,
  kUsual,
  kLarge,
  kPositive,
  kUnit,
  kPlain,        // Standard normal floats; small integers that are not 0, also where they have no sign.
  kBits,         // The same floats; integers are 0 or 1.
  kHundreds,     // Where exponentials overflow.
  kOffset,       // A small spread about a large mean, where sums of squares cancel.
  kWideInteger,  // Ordinary values, and one integer that 16 bits can't hold. More would overflow their products.
};
// "large values".
std::string ToString(ValueKind kind);

// `numbers` are the constants that the values may be compared with.
Tensor DrawTensor(ValueKind kind, DType dtype, const Ints& sizes, const std::vector<double>& numbers, Random& random);

// The element at each flat index. A block at a time, since doubles take up to eight times the tensor's memory.
Tensor Filled(DType dtype, const Ints& sizes, const std::function<double(int64_t)>& element);

}  // namespace opexpand::inline internal
