#include "opexpand/emitter/scalar.h"

#include <cmath>

namespace opexpand::inline internal {

DType ScalarType(const Operand& scalar, DType beside) {
  if (scalar.kind == Operand::Kind::kFloat) return IsFloat(beside) ? beside : DType::kFloat32;
  if (scalar.kind == Operand::Kind::kInteger) return kNumericTypes.contains(beside) ? beside : DType::kInt64;
  return IsCompute(beside) ? beside : DType::kBool;
}

Tensor ScalarTensor(const Operand& scalar, DType dtype) {
  const bool is_float = scalar.kind == Operand::Kind::kFloat;
  const double number = is_float ? scalar.real : static_cast<double>(scalar.integer);
  Tensor tensor = is_float ? Tensor::FromDoubles(dtype, {}, {number}) : Tensor::FromInts(dtype, {}, {scalar.integer});
  const double stored = tensor.DoubleAt(0);
  const bool in_range = number >= LowestValue(dtype) && number <= LargestValue(dtype);
  const bool fits =
      IsFloat(dtype) ? std::isinf(stored) == std::isinf(number) : in_range || (!is_float && dtype == DType::kInt64);
  // Unsupported rather than invalid: the model is sound, and another rule or a wider type may serve.
  if (!fits) ThrowUnsupported("the constant {} overflows {}", number, dtype);
  if (number != 0 && stored == 0) ThrowUnsupported("the constant {} rounds to 0 in {}", number, dtype);
  return tensor;
}

}  // namespace opexpand::inline internal
