#include "opexpand/measure/compare.h"

#include <algorithm>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/text.h"
#include "opexpand/measure/differences.h"

namespace opexpand {
namespace {

Tolerance UnitTolerance(DType precision) {
  switch (precision) {
    case DType::kFloat64: return {1e-5, 1e-7};
    case DType::kFloat32: return {1e-3, 1e-5};
    case DType::kFloat16: return {1e-2, 2e-3};
    default: return {4e-2, 2e-2};  // bfloat16, and 8-bit quantisation, which has as many bits.
  }
}

std::string TypeOf(const Tensor& tensor) { return Format("{}[{}]", tensor.dtype(), Join(tensor.sizes(), ",")); }

}  // namespace

Tolerance DefaultTolerance(DType precision, const Tensor& expected) {
  if (!IsFloat(expected.dtype())) return {};

  const double largest =
      std::max(0.1, LargestOfData(expected, std::min(kNearFloat32Limit, LargestValue(expected.dtype()) / 2)));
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
  const Differences found = Measure(actual, expected, {tolerance});
  return {MismatchText(actual, expected, found.misses), found.largest_error, found.cosine};
}

Tensor Converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype || !IsCompute(tensor.dtype()) || !IsCompute(dtype)) return tensor;
  if (IsFloat(tensor.dtype())) return Tensor::FromDoubles(dtype, tensor.sizes(), tensor.ToDoubles());
  return Tensor::FromInts(dtype, tensor.sizes(), tensor.ToInts());
}

}  // namespace opexpand
