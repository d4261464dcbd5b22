#include "opexpand/verify/element_check.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// How many times as far as a disturbed run an element may be off.
constexpr double kYardsticks = 8;
// Of the distinct sizes, so that a fill counts once.
double SmallSize(const Tensor& tensor, DType precision) {
  constexpr int64_t kMostLookedAt = 4096;
  const size_t share = IsHalf(precision) ? 7 : 50;
  const int64_t count = tensor.element_count();
  std::vector<double> sizes;
  for (int64_t i = 0; i < count; i += (count / kMostLookedAt) | 1) {
    const double size = std::abs(tensor.DoubleAt(i));
    if (size > 0 && size < kBeyondData) sizes.push_back(size);
  }
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes.size() < 2 ? 0 : sizes[sizes.size() / share];
}

// Below this a type has too few digits, or runtimes flush it to zero.
double Underflow(DType precision) {
  return precision == DType::kFloat16 ? 2e-5 : precision == DType::kFloat64 ? 1e-300 : 1e-36;
}

}  // namespace

ElementCheck::ElementCheck(std::string name, Tensor actual, Tensor expected, const ElementRules& rules)
    : actual_(std::move(actual)), expected_(std::move(expected)), rules_(rules), result_{.name = std::move(name)} {
  const DType dtype = expected_.dtype();
  if (IsFloat(dtype)) {
    const double rtol = DefaultTolerance(rules.precision, Tensor::Allocate(dtype, {0})).rtol;
    result_.tolerance = {rules.rtol.value_or(rtol), rules.atol.value_or(rtol * SmallSize(expected_, rules.precision) +
                                                                        Underflow(rules.precision))};
  }
  const bool same_kind = IsFloat(dtype) ? IsFloat(actual_.dtype())
                                        : rules.any_integer_type && IsInteger(dtype) &&
                                              (IsInteger(actual_.dtype()) ||
                                               (dtype == DType::kUInt8 && actual_.dtype() == DType::kFloat32));
  if (actual_.sizes() != expected_.sizes() || !IsCompute(dtype) || (actual_.dtype() != dtype && !same_kind)) {
    result_.comparison = Compare(actual_, expected_, {});
    distance_ = matches() ? 0 : kInfinity;
  } else if (actual_ != expected_) {
    can_widen_ = !rules.atol || !IsFloat(dtype);
    CompareElements();
  }
}

void ElementCheck::CompareElements() {
  Budget budget = {.tolerance = result_.tolerance,
                   .underflow = IsFloat(expected_.dtype()) ? Underflow(rules_.precision) : 0};
  if (rules_.narrowed) std::tie(budget.infinite_from, budget.stand_in_from) = std::pair(kBeyondData, kLeastMaskedScore);
  if (rules_.extreme) budget.excused_from = rules_.narrowed ? LargestValue(rules_.precision) / 2 : kInfinity;
  Differences found = Measure(actual_, expected_, budget);
  result_.comparison = {.largest_error = found.largest_error, .cosine = found.cosine};
  std::tie(suspects_, distance_, overflows_) = std::tuple(std::move(found.misses), found.distance, found.overflows);
  constexpr int64_t kRarely = 100;
  if (std::ssize(suspects_) <= 1 + expected_.element_count() / kRarely && AreNeighbouringCodes()) suspects_.clear();
}

bool ElementCheck::AreNeighbouringCodes() const {
  return rules_.requantised && !IsFloat(expected_.dtype()) &&
         std::ranges::all_of(suspects_, [](const Suspect& suspect) { return suspect.excess <= 1; });
}

void ElementCheck::LimitDistance(double limit) {
  if (distance_ > limit) can_widen_ = false;
}

bool ElementCheck::IsSlightlyOff() const {
  if (!CanWiden()) return false;
  if (AreNeighbouringCodes()) return true;
  const double largest = LargestBelow(expected_, kBeyondData);
  return std::ranges::max(suspects_, {}, &Suspect::excess).excess <= result_.tolerance.rtol * largest;
}

void ElementCheck::Widen(const Tensor& disturbed, const Tensor& undisturbed) {
  if (!can_widen_ || !IsCompute(disturbed.dtype()) || disturbed.sizes() != expected_.sizes()) return;
  std::erase_if(suspects_, [&](const Suspect& suspect) {
    const double before = undisturbed.DoubleAt(suspect.index);
    const double after = disturbed.DoubleAt(suspect.index);
    // At the edge of its domain an op gives NaN or not by chance. Nothing else excuses a value that is not finite.
    if (std::isfinite(before) != std::isfinite(after)) {
      return !std::isfinite(before) || std::isnan(actual_.DoubleAt(suspect.index));
    }
    return suspect.excess <= kYardsticks * std::abs(after - before);
  });
}

void ElementCheck::WidenByMagnitude() {
  const double atol = DefaultTolerance(rules_.precision, expected_).atol;
  if (can_widen_) std::erase_if(suspects_, [&](const Suspect& suspect) { return suspect.excess <= atol; });
}

OutputCheck ElementCheck::Result() const {
  OutputCheck result = result_;
  if (!suspects_.empty()) result.comparison.mismatch = MismatchText(actual_, expected_, suspects_);
  return result;
}

bool SaysSomething(const Tensor& tensor) {
  for (int64_t i = 0, count = tensor ? tensor.element_count() : 0; i < count; ++i) {
    if (!IsFloat(tensor.dtype()) || std::isfinite(tensor.DoubleAt(i))) return true;
  }
  return false;
}

}  // namespace opexpand::inline internal
