#include "opexpand/measure/differences.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kBlock = 1 << 16;

std::vector<double> BlockOf(const Tensor& tensor, int64_t start) {
  const int64_t count = std::min(kBlock, tensor.element_count() - start);
  const size_t width = ByteWidth(tensor.dtype());
  return Tensor(tensor.dtype(), {count}, tensor.storage(), tensor.bytes().subspan(start * width, count * width))
      .ToDoubles();
}

double ErrorOf(double got, double wanted, const Budget& budget) {
  if (got == wanted || (std::isnan(wanted) && (std::isnan(got) || budget.excuses_nan))) return 0;
  if (std::abs(wanted) >= budget.infinite_from && got * std::copysign(1, wanted) >= budget.stand_in_from) return 0;
  if (budget.excused_from && !(std::abs(wanted) < *budget.excused_from)) return 0;
  return std::isfinite(got) && std::isfinite(wanted) ? std::abs(got - wanted) : kInfinity;
}

std::string Position(int64_t index, const Ints& sizes) {
  Ints position(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) position[axis] = index % sizes[axis];
  return Format("[{}]", Join(position, ","));
}

std::string Element(const Tensor& tensor, int64_t index) {
  return IsFloat(tensor.dtype()) ? Format("{:.7g}", tensor.DoubleAt(index)) : Format("{}", tensor.IntAt(index));
}

}  // namespace

Differences Measure(const Tensor& actual, const Tensor& expected, const Budget& budget) {
  const auto [rtol, atol] = budget.tolerance;
  const bool are_integers = IsInteger(expected.dtype()) && IsInteger(actual.dtype());
  Differences found;
  double dot = 0;
  double got_square = 0;
  double wanted_square = 0;
  double error_square = 0;
  for (int64_t start = 0, count = expected.element_count(); start < count; start += kBlock) {
    const std::vector<double> got = BlockOf(actual, start);
    const std::vector<double> wanted = BlockOf(expected, start);
    for (int64_t i = 0; i < std::ssize(got); ++i) {
      double error = ErrorOf(got[i], wanted[i], budget);
      // A double can't tell large 64-bit integers apart.
      if (are_integers && got[i] == wanted[i] && actual.IntAt(start + i) != expected.IntAt(start + i)) error = 1;
      found.overflows |= error == kInfinity && std::isfinite(wanted[i]);
      found.largest_error = std::max(found.largest_error, error);
      const double absolute = std::max(atol * budget.ranges.ShareAt(start + i), budget.least_atol);
      const double allowed = std::isfinite(wanted[i]) ? absolute + rtol * std::abs(wanted[i]) : 0;
      if (error > allowed) found.misses.push_back({start + i, error - allowed});
      if (error > budget.underflow) error_square += (error - budget.underflow) * (error - budget.underflow);
      if (!(std::abs(wanted[i]) < kBeyondData) || !std::isfinite(got[i])) continue;
      dot += got[i] * wanted[i];
      got_square += got[i] * got[i];
      wanted_square += wanted[i] * wanted[i];
    }
  }
  const double norms = std::sqrt(got_square) * std::sqrt(wanted_square);
  found.cosine = norms > 0 ? dot / norms : static_cast<double>(got_square == wanted_square);
  found.distance = std::sqrt(wanted_square > 0 ? error_square / wanted_square : error_square);
  return found;
}

std::string MismatchText(const Tensor& actual, const Tensor& expected, const std::vector<Differences::Miss>& misses) {
  if (misses.empty()) return "";
  const int64_t worst = std::ranges::max(misses, {}, &Differences::Miss::excess).index;
  return Format("{} of {} elements differ; at {} it is {}, not {}", misses.size(), expected.element_count(),
                Position(worst, expected.sizes()), Element(actual, worst), Element(expected, worst));
}

}  // namespace opexpand::inline internal
