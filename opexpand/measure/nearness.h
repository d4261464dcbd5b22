// How near results are to their references, over any number of samples.
#pragma once

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// The most that a signal-to-noise ratio is said to be, either way.
inline constexpr double kMostDecibels = 200;

class Nearness {
 public:
  // Both hold as many elements, of compute types. What stands for infinity in `expected` does not count.
  void Add(const Tensor& actual, const Tensor& expected);

  double snr_db() const;
  double cosine() const;
  // An element was not finite that should be.
  bool overflows() const { return overflows_; }

 private:
  double signal_ = 0;
  double noise_ = 0;
  double actual_ = 0;  // Each of the three is a sum of squares.
  bool overflows_ = false;
};

// How often the largest element of a row, along the last axis, is the same one. For integers, how often they are equal.
class Agreement {
 public:
  void Add(const Tensor& actual, const Tensor& expected);
  double share() const { return count_ == 0 ? 1 : static_cast<double>(agreeing_) / static_cast<double>(count_); }

 private:
  int64_t agreeing_ = 0;
  int64_t count_ = 0;
};

}  // namespace opexpand::inline internal
