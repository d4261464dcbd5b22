// Values that are chosen to bring out a difference.
#pragma once

#include <functional>
#include <string>

#include "opexpand/ir/tensor.h"
#include "opexpand/verify/random.h"

namespace opexpand::inline internal {

// In the order of how much they tend to show.
enum class Probe { kMixed, kThresholds, kZeros, kSmall, kTies, kUsual, kLarge, kPositive, kUnit };

// "large values".
std::string ToString(Probe probe);

// `numbers` are the constants that the values may be compared with.
Tensor ProbeTensor(Probe probe, DType dtype, const Ints& sizes, const std::vector<double>& numbers, Random& random);

// The element at each flat index. A block at a time, since doubles take up to eight times the tensor's memory.
Tensor Filled(DType dtype, const Ints& sizes, const std::function<double(int64_t)>& element);

}  // namespace opexpand::inline internal
