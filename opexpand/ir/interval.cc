#include "opexpand/ir/interval.h"

#include <algorithm>
#include <span>

#include "opexpand/ir/dispatch.h"
#include "opexpand/ir/tensor.h"
#include "opexpand/ir/text.h"

namespace opexpand {
namespace {

// An end that is infinity minus infinity may be anything.
Interval Closed(double low, double high, bool whole) {
  return {std::isnan(low) ? -Interval::kEndless : low, std::isnan(high) ? Interval::kEndless : high, whole};
}

double Product(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

}  // namespace

Interval Interval::Of(const Tensor& tensor) {
  if (!IsCompute(tensor.dtype())) return OfType(tensor.dtype());
  Interval all;
  Dispatch(tensor.dtype(), [&]<class T>() {
    for (const T element : std::span(tensor.data<T>(), tensor.element_count())) {
      const auto number = static_cast<double>(element);
      all.low = std::min(all.low, number);
      all.high = std::max(all.high, number);
      all.whole = all.whole && number == std::floor(number);
    }
  });
  return all;
}

Interval Interval::OfType(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (!IsInteger(dtype)) return Any();
  // A double can't hold the ends of the 64-bit types.
  return BitWidth(dtype) < 64 ? Interval{LowestValue(dtype), LargestValue(dtype)}
                              : Interval{IsSigned(dtype) ? -kEndless : 0, kEndless};
}

double Interval::largest() const { return empty() ? 0 : std::max(-low, high); }

double Interval::least() const { return empty() ? 0 : std::max({low, -high, 0.0}); }

Interval Either(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.whole && b.whole};
}

Interval Both(const Interval& a, const Interval& b) {
  const Interval both = {std::max(a.low, b.low), std::min(a.high, b.high), a.whole || b.whole};
  return both.empty() ? Interval() : both;
}

Interval operator-(const Interval& x) { return {-x.high, -x.low, x.whole}; }

Interval operator+(const Interval& a, const Interval& b) {
  return a.empty() || b.empty() ? Interval() : Closed(a.low + b.low, a.high + b.high, a.whole && b.whole);
}

Interval operator-(const Interval& a, const Interval& b) { return a + -b; }

Interval operator*(const Interval& a, const Interval& b) {
  if (a.empty() || b.empty()) return {};
  const auto [low, high] =
      std::minmax({Product(a.low, b.low), Product(a.low, b.high), Product(a.high, b.low), Product(a.high, b.high)});
  return {low, high, a.whole && b.whole};
}

Interval operator/(const Interval& a, const Interval& b) {
  if (a.empty() || b.empty()) return {};
  // A zero may have either sign.
  return b.contains(0) ? Interval::Any() : a * Interval::Between(1 / b.high, 1 / b.low);
}

Interval Abs(const Interval& x) { return x.empty() ? x : Interval{x.least(), x.largest(), x.whole}; }

Interval Max(const Interval& a, const Interval& b) {
  if (a.empty() || b.empty()) return Either(a, b);
  return {std::max(a.low, b.low), std::max(a.high, b.high), a.whole && b.whole};
}

Interval Min(const Interval& a, const Interval& b) { return -Max(-a, -b); }

std::string ToString(const Interval& interval) {
  if (interval.empty()) return "empty";
  // Adding 0 drops the sign of a zero.
  return Format("{}[{:.5g}, {:.5g}]", interval.whole ? "whole " : "", interval.low + 0.0, interval.high + 0.0);
}

}  // namespace opexpand
