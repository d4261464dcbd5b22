#include "opexpand/verify/element_check.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// How many times as far as a disturbed run an element may be off.
constexpr double kYardsticks = 8;
constexpr int64_t kBlock = 1 << 16;

std::vector<double> BlockOf(const Tensor& tensor, int64_t start) {
  const int64_t count = std::min(kBlock, tensor.element_count() - start);
  const size_t width = ByteWidth(tensor.dtype());
  return Tensor(tensor.dtype(), {count}, tensor.storage(), tensor.bytes().subspan(start * width, count * width))
      .ToDoubles();
}

// Of the distinct sizes, so that a fill counts once.
double SmallSize(const Tensor& tensor, DType precision) {
  constexpr int64_t kMostLookedAt = 4096;
  const size_t share = IsHalf(precision) ? 7 : 50;
  const int64_t count = tensor.element_count();
  std::vector<double> sizes;
  for (int64_t i = 0; i < count; i += (count / kMostLookedAt) | 1) {
    const double size = std::abs(tensor.DoubleAt(i));
    if (size > 0 && size < kStandsForInfinity) sizes.push_back(size);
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

// For a pair in which one is not finite, or stands for infinity: nothing or everything.
double ElementCheck::ErrorOf(double got, double wanted) const {
  constexpr double kLeastStandIn = 9e3;
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
  if (rules_.narrowed && std::abs(wanted) >= kStandsForInfinity && got * std::copysign(1, wanted) >= kLeastStandIn) {
    return 0;
  }
  const double largest = rules_.narrowed ? LargestValue(rules_.precision) / 2 : kInfinity;
  if (rules_.extreme && !(std::abs(wanted) < largest)) return 0;
  return std::isfinite(got) && std::isfinite(wanted) ? std::abs(got - wanted) : kInfinity;
}

void ElementCheck::CompareElements() {
  const auto [rtol, atol] = result_.tolerance;
  const int64_t count = expected_.element_count();
  const bool is_integer = !IsFloat(expected_.dtype());
  const double underflow = is_integer ? 0 : Underflow(rules_.precision);
  double dot = 0;
  double got_square = 0;
  double wanted_square = 0;
  double error_square = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    const std::vector<double> got = BlockOf(actual_, start);
    const std::vector<double> wanted = BlockOf(expected_, start);
    for (int64_t i = 0; i < std::ssize(got); ++i) {
      double error = ErrorOf(got[i], wanted[i]);
      // A double can't tell large 64-bit integers apart.
      if (is_integer && error == 0 && actual_.IntAt(start + i) != expected_.IntAt(start + i)) error = 1;
      overflows_ |= error == kInfinity && std::isfinite(wanted[i]);
      result_.comparison.largest_error = std::max(result_.comparison.largest_error, error);
      const double allowed = std::isfinite(wanted[i]) ? atol + rtol * std::abs(wanted[i]) : 0;
      if (error > allowed) suspects_.push_back({start + i, error - allowed});
      if (error > underflow) error_square += (error - underflow) * (error - underflow);
      if (!(std::abs(wanted[i]) < kStandsForInfinity) || !std::isfinite(got[i])) continue;
      dot += got[i] * wanted[i];
      got_square += got[i] * got[i];
      wanted_square += wanted[i] * wanted[i];
    }
  }
  const double norms = std::sqrt(got_square) * std::sqrt(wanted_square);
  result_.comparison.cosine = norms > 0 ? dot / norms : static_cast<double>(got_square == wanted_square);
  distance_ = error_square == 0   ? 0
              : wanted_square > 0 ? std::sqrt(error_square / wanted_square)
                                  : std::sqrt(error_square);
  constexpr int64_t kRarely = 100;
  if (std::ssize(suspects_) <= 1 + count / kRarely && AreNeighbouringCodes()) suspects_.clear();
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
  double largest = 0;
  for (const double value : expected_.ToDoubles()) {
    if (std::abs(value) < kStandsForInfinity) largest = std::max(largest, std::abs(value));
  }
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
  if (suspects_.empty()) return result;
  const int64_t worst = std::ranges::max(suspects_, {}, &Suspect::excess).index;
  result.comparison.mismatch = MismatchText(actual_, expected_, std::ssize(suspects_), worst);
  return result;
}

bool SaysSomething(const Tensor& tensor) {
  for (int64_t i = 0, count = tensor ? tensor.element_count() : 0; i < count; ++i) {
    if (!IsFloat(tensor.dtype()) || std::isfinite(tensor.DoubleAt(i))) return true;
  }
  return false;
}

}  // namespace opexpand::inline internal
