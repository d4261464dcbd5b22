#include "opexpand/precision/plan.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/dispatch.h"

namespace opexpand::inline internal {
namespace {

// Above this, a constant is weights, whose small elements count for nothing beside the others.
constexpr int64_t kFewElements = 8;

int FractionBits(DType dtype) {
  return dtype == DType::kFloat16 ? 10 : dtype == DType::kBFloat16 ? 7 : dtype == DType::kFloat32 ? 23 : 52;
}
}  // namespace

double LeastNormal(DType dtype) {
  return dtype == DType::kFloat16 ? 0x1p-14 : dtype == DType::kFloat64 ? 0x1p-1022 : 0x1p-126;
}

double LargestWhole(DType dtype) { return std::ldexp(2, FractionBits(dtype)); }

Fit FitOf(const Tensor& constant, DType narrow) {
  const double largest = LargestValue(narrow);
  // A subnormal number of this size has an error of about 1%.
  const double least = std::ldexp(LeastNormal(narrow), 6 - FractionBits(narrow));
  const int64_t count = constant.element_count();
  Fit fit;
  double most = 0;
  bool any_vanishes = false;
  bool all_are_whole = true;
  Dispatch(constant.dtype(), [&]<class T>() {
    for (const T element : std::span(constant.data<T>(), count)) {
      const double size = std::abs(static_cast<double>(element));
      if (!std::isfinite(size)) continue;
      most = std::max(most, size);
      any_vanishes |= size > 0 && size < least;
      all_are_whole = all_are_whole && size == std::floor(size);
      if (size > largest) fit.least_excess = fit.least_excess == 0 ? size : std::min(fit.least_excess, size);
    }
  });
  fit.largest_excess = most > largest ? most : 0;
  fit.vanishes = any_vanishes && (count <= kFewElements || most < least);
  fit.is_whole =
      IsHalf(narrow) && all_are_whole && count > kFewElements && most > LargestWhole(narrow) && most < kLeastMaskFill;
  return fit;
}

}  // namespace opexpand::inline internal
