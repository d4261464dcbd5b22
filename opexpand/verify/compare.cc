#include "opexpand/verify/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "opexpand/ir/text.h"

namespace opexpand {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tolerance UnitTolerance(DType precision) {
  switch (precision) {
    case DType::kFloat64: return {1e-5, 1e-7};
    case DType::kFloat32: return {1e-3, 1e-5};
    case DType::kFloat16: return {1e-2, 2e-3};
    default: return {4e-2, 2e-2};  // bfloat16, and 8-bit quantisation, which has as many bits.
  }
}

std::string TypeOf(const Tensor& tensor) { return Format("{}[{}]", tensor.dtype(), Join(tensor.sizes(), ",")); }

std::string Position(int64_t index, const Ints& sizes) {
  Ints position(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) position[axis] = index % sizes[axis];
  return Format("[{}]", Join(position, ","));
}

std::string Element(const Tensor& tensor, int64_t index) {
  return IsFloat(tensor.dtype()) ? Format("{:.7g}", tensor.DoubleAt(index)) : Format("{}", tensor.IntAt(index));
}

}  // namespace

Tolerance DefaultTolerance(DType precision, const Tensor& expected) {
  if (!IsFloat(expected.dtype())) return {};
  // Masks put huge values in for "minus infinity", and those say nothing of the others.
  const double huge = std::min(1e30, LargestValue(expected.dtype()) / 2);
  double largest = 0.1;
  for (const double value : expected.ToDoubles()) {
    if (std::abs(value) < huge) largest = std::max(largest, std::abs(value));
  }
  const Tolerance unit = UnitTolerance(precision);
  return {unit.rtol, unit.atol * largest};
}

Comparison Compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() != expected.dtype() || actual.sizes() != expected.sizes()) {
    return {Format("it is {}, not {}", TypeOf(actual), TypeOf(expected)), kInfinity, 0};
  }
  if (!IsCompute(expected.dtype())) {
    return actual == expected ? Comparison() : Comparison{"its bytes differ", kInfinity, 0};
  }
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  Comparison result;
  int64_t mismatches = 0;
  int64_t worst = 0;
  double worst_excess = 0;
  long double dot = 0;
  long double got_square = 0;
  long double wanted_square = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    double error = std::abs(got[i] - wanted[i]);
    double allowed = tolerance.atol + tolerance.rtol * std::abs(wanted[i]);
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      dot += static_cast<long double>(got[i]) * wanted[i];
      got_square += static_cast<long double>(got[i]) * got[i];
      wanted_square += static_cast<long double>(wanted[i]) * wanted[i];
      // A double can't tell large 64-bit integers apart.
      if (error == 0 && IsInteger(expected.dtype()) && actual.IntAt(i) != expected.IntAt(i)) error = 1;
    } else {
      error = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ? 0 : kInfinity;
      allowed = 0;
    }
    result.largest_error = std::max(result.largest_error, error);
    if (error <= allowed) continue;
    ++mismatches;
    if (error - allowed > worst_excess) std::tie(worst, worst_excess) = std::pair(i, error - allowed);
  }
  const long double norms = std::sqrt(got_square) * std::sqrt(wanted_square);
  result.cosine = norms > 0 ? static_cast<double>(dot / norms) : static_cast<double>(got_square == wanted_square);
  if (mismatches > 0) result.mismatch = MismatchText(actual, expected, mismatches, worst);
  return result;
}

std::string MismatchText(const Tensor& actual, const Tensor& expected, int64_t count, int64_t worst) {
  return Format("{} of {} elements differ; at {} it is {}, not {}", count, expected.element_count(),
                Position(worst, expected.sizes()), Element(actual, worst), Element(expected, worst));
}

Tensor Converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype || !IsCompute(tensor.dtype()) || !IsCompute(dtype)) return tensor;
  if (IsFloat(tensor.dtype())) return Tensor::FromDoubles(dtype, tensor.sizes(), tensor.ToDoubles());
  return Tensor::FromInts(dtype, tensor.sizes(), tensor.ToInts());
}

}  // namespace opexpand
