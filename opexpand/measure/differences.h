// The one place where the elements of a result meet those of its reference.
#pragma once

#include <limits>
#include <vector>

#include "opexpand/measure/compare.h"
#include "opexpand/measure/ranges.h"

namespace opexpand::inline internal {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// All that a result may be off by. NaN always matches NaN, and an infinity its like.
struct Budget {
  Tolerance tolerance;
  // An expected magnitude from `infinite_from` on is met by any of its sign from `stand_in_from` on.
  double infinite_from = kInfinity;
  double stand_in_from = kInfinity;
  bool excuses_nan = false;  // Anything will do where NaN is expected.
  // And where the reference is this large: it has broken down, or the result's type has.
  std::optional<double> excused_from;
  double underflow = 0;  // So much of an error does not count in the distance.
  // They narrow atol, but not below `least_atol`.
  OwnRanges ranges;
  double least_atol = 0;
};

struct Differences {
  struct Miss {
    int64_t index;
    double excess;  // Over its tolerance.
  };
  std::vector<Miss> misses;
  double largest_error = 0;
  double cosine = 1;       // Over the elements that are data in both.
  double distance = 0;     // The norm of the errors over that of the expected values.
  bool overflows = false;  // An element is not finite that should be.
};

// Both hold as many elements, of any compute types.
Differences Measure(const Tensor& actual, const Tensor& expected, const Budget& budget);
// "2 of 6 elements differ; at [0,1] it is 5, not 4", for the worst of them. Empty if there are none.
std::string MismatchText(const Tensor& actual, const Tensor& expected, const std::vector<Differences::Miss>& misses);

}  // namespace opexpand::inline internal
