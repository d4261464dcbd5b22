// The numbers that the elements of a value may be.
#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "opexpand/ir/dtype.h"

namespace opexpand {

class Tensor;

// Both ends are included, and may be infinite. It says nothing of NaN. A default one is empty.
struct Interval {
  static constexpr double kEndless = std::numeric_limits<double>::infinity();

  double low = kEndless;
  double high = -kEndless;
  bool whole = true;  // It holds no fractions.

  static Interval Between(double low, double high) { return {low, high, false}; }
  static Interval Any() { return Between(-kEndless, kEndless); }
  static Interval Of(double number) { return {number, number, number == std::floor(number)}; }
  static Interval Of(const Tensor& tensor);
  static Interval OfType(DType dtype);

  bool empty() const { return low > high; }
  bool contains(double number) const { return low <= number && number <= high; }
  // The largest magnitude, and the least.
  double largest() const;
  double least() const;

  bool operator==(const Interval&) const = default;
};

using Intervals = std::vector<Interval>;

Interval Either(const Interval& a, const Interval& b);
Interval Both(const Interval& a, const Interval& b);

// In exact arithmetic. An empty operand gives an empty result.
Interval operator-(const Interval& x);
Interval operator+(const Interval& a, const Interval& b);
Interval operator-(const Interval& a, const Interval& b);
Interval operator*(const Interval& a, const Interval& b);
Interval operator/(const Interval& a, const Interval& b);
Interval Abs(const Interval& x);
Interval Max(const Interval& a, const Interval& b);
Interval Min(const Interval& a, const Interval& b);

// "[0, 1]", "whole [0, inf]" or "empty".
std::string ToString(const Interval& interval);

}  // namespace opexpand
