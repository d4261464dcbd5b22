#include "opexpand/measure/value_kinds.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"

namespace opexpand::inline internal {
namespace {

double AnyOf(const std::vector<double>& numbers, Random& random) {
  return numbers.empty() ? 0 : numbers[static_cast<size_t>(random.Integer(0, static_cast<double>(numbers.size() - 1)))];
}

double RealElement(ValueKind kind, DType dtype, const std::vector<double>& numbers, Random& random) {
  const double largest_scale = IsHalf(dtype) ? 8 : 40;
  const double normal = random.Normal();
  switch (kind) {
    case ValueKind::kMixed: return normal * std::pow(largest_scale, 1.5 * random.Uniform() - 0.5);
    case ValueKind::kThresholds: {
      const double threshold = AnyOf(numbers, random) * (random.Uniform() < 0.25 ? -1 : 1);
      return threshold + normal * std::max(std::abs(threshold), 1e-3) * AnyOf({0, 0.01, 0.5}, random);
    }
    case ValueKind::kZeros: return 0;
    case ValueKind::kSmall: return 2e-3 * normal;
    case ValueKind::kTies: return std::round(3 * normal) / 2;
    case ValueKind::kLarge: return largest_scale * normal;
    case ValueKind::kPositive: return std::abs(normal) + 0.1;
    case ValueKind::kUnit: return random.Uniform();
    case ValueKind::kHundreds: return std::copysign(90, normal) + 100 * normal;
    case ValueKind::kOffset: return (IsHalf(dtype) ? 300 : 3000) + normal;
    default: return normal;
  }
}

// Few kinds have zeros, since a division by one spoils all that the others would show.
double IntegerElement(ValueKind kind, const std::vector<double>& numbers, Random& random) {
  const double sign = random.Uniform() < 0.5 ? -1 : 1;
  switch (kind) {
    case ValueKind::kMixed:
    case ValueKind::kLarge: return sign * random.Integer(1, 127);
    case ValueKind::kThresholds: return std::round(AnyOf(numbers, random)) + AnyOf({0, 0, -1, 1}, random);
    case ValueKind::kZeros: return 0;
    case ValueKind::kUnit:
    case ValueKind::kPositive: return random.Integer(1, 9);
    case ValueKind::kBits: return random.Integer(0, 1);
    case ValueKind::kPlain: return sign * random.Integer(1, 4);
    default: return sign * random.Integer(1, 3);
  }
}

}  // namespace

std::string ToString(ValueKind kind) {
  constexpr auto kWords = std::to_array<const char*>(
      {"values of mixed sizes", "values at its constants", "zeros", "small values", "values with ties",
       "ordinary values", "large values", "positive values", "values from 0 to 1", "plain values", "bits", "hundreds",
       "values about a large mean", "a wide integer"});
  return kWords.at(static_cast<size_t>(kind));
}

Tensor DrawTensor(ValueKind kind, DType dtype, const Ints& sizes, const std::vector<double>& numbers, Random& random) {
  // What is larger stands for infinity, or for the end of an axis.
  const double largest = std::min(kBeyondData, LargestValue(dtype) / 4);
  std::vector<double> thresholds;
  std::ranges::copy_if(numbers, std::back_inserter(thresholds),
                       [&](double number) { return std::abs(number) <= largest; });
  // A large tensor repeats a prime number of values, which no row's length divides.
  constexpr int64_t kMostDrawn = 32749;
  constexpr double kWide = 40001;  // Its square fits int32.
  const int64_t count = std::min(ElementCount(sizes), kMostDrawn);
  const auto wide_at =
      static_cast<int64_t>(kind == ValueKind::kWideInteger ? random.Uniform() * static_cast<double>(count) : -1);
  const Tensor drawn = Filled(dtype, {count}, [&](int64_t i) -> double {
    if (IsFloat(dtype)) return RealElement(kind, dtype, thresholds, random);
    if (dtype == DType::kBool) {
      return kind == ValueKind::kZeros ? 0 : kind == ValueKind::kPositive ? 1 : random.Integer(0, 1);
    }
    if (i == wide_at) return std::min(kWide, LargestValue(dtype));
    const double integer = IntegerElement(kind, thresholds, random);
    return IsUnsigned(dtype) && integer < 0
               ? (ByteWidth(dtype) == 1 && kind != ValueKind::kPlain ? 256 + integer : -integer)
               : integer;
  });
  Tensor tensor = Tensor::Allocate(dtype, sizes);
  for (size_t at = 0, size = tensor.bytes().size(); at < size; at += drawn.bytes().size()) {
    std::copy_n(drawn.data<std::byte>(), std::min(drawn.bytes().size(), size - at),
                tensor.mutable_data<std::byte>() + at);
  }
  return tensor;
}

Tensor Filled(DType dtype, const Ints& sizes, const std::function<double(int64_t)>& element) {
  constexpr int64_t kBlock = 1 << 16;
  Tensor tensor = Tensor::Allocate(dtype, sizes);
  for (int64_t start = 0, count = tensor.element_count(); start < count; start += kBlock) {
    std::vector<double> values(std::min(kBlock, count - start));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(start + i);
    const Tensor block = Tensor::FromDoubles(dtype, {std::ssize(values)}, values);
    std::ranges::copy(block.bytes(), tensor.mutable_data<std::byte>() + start * ByteWidth(dtype));
  }
  return tensor;
}

}  // namespace opexpand::inline internal
