#include "opexpand/verify/probes.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace opexpand::inline internal {
namespace {

double AnyOf(const std::vector<double>& numbers, Random& random) {
  return numbers.empty() ? 0 : numbers[static_cast<size_t>(random.Integer(0, static_cast<double>(numbers.size() - 1)))];
}

double RealElement(Probe probe, double largest_scale, const std::vector<double>& numbers, Random& random) {
  const double normal = random.Normal();
  switch (probe) {
    case Probe::kMixed: return normal * std::pow(largest_scale, 1.5 * random.Uniform() - 0.5);
    case Probe::kThresholds: {
      const double threshold = AnyOf(numbers, random) * (random.Uniform() < 0.25 ? -1 : 1);
      return threshold + normal * std::max(std::abs(threshold), 1e-3) * AnyOf({0, 0.01, 0.5}, random);
    }
    case Probe::kZeros: return 0;
    case Probe::kSmall: return 2e-3 * normal;
    case Probe::kTies: return std::round(3 * normal) / 2;
    case Probe::kLarge: return largest_scale * normal;
    case Probe::kPositive: return std::abs(normal) + 0.1;
    case Probe::kUnit: return random.Uniform();
    default: return normal;
  }
}

// Only two probes have zeros, since a division by one spoils all that the others would show.
double IntegerElement(Probe probe, const std::vector<double>& numbers, Random& random) {
  const double sign = random.Uniform() < 0.5 ? -1 : 1;
  switch (probe) {
    case Probe::kMixed:
    case Probe::kLarge: return sign * random.Integer(1, 127);
    case Probe::kThresholds: return std::round(AnyOf(numbers, random)) + AnyOf({0, 0, -1, 1}, random);
    case Probe::kZeros: return 0;
    case Probe::kUnit:
    case Probe::kPositive: return random.Integer(1, 9);
    default: return sign * random.Integer(1, 3);
  }
}

}  // namespace

std::string ToString(Probe probe) {
  constexpr auto kWords = std::to_array<const char*>({"values of mixed sizes", "values at its constants", "zeros",
                                                      "small values", "values with ties", "ordinary values",
                                                      "large values", "positive values", "values from 0 to 1"});
  return kWords.at(static_cast<size_t>(probe));
}

Tensor ProbeTensor(Probe probe, DType dtype, const Ints& sizes, const std::vector<double>& numbers, Random& random) {
  // What is larger stands for infinity, or for the end of an axis.
  const double largest = std::min(1e8, LargestValue(dtype) / 4);
  std::vector<double> thresholds;
  std::ranges::copy_if(numbers, std::back_inserter(thresholds),
                       [&](double number) { return std::abs(number) <= largest; });
  // A large tensor repeats a prime number of values, which no row's length divides.
  constexpr int64_t kMostDrawn = 32749;
  const Tensor drawn = Filled(dtype, {std::min(ElementCount(sizes), kMostDrawn)}, [&](int64_t) -> double {
    if (IsFloat(dtype)) return RealElement(probe, IsHalf(dtype) ? 8 : 40, thresholds, random);
    if (dtype == DType::kBool) return probe == Probe::kZeros ? 0 : probe == Probe::kPositive ? 1 : random.Integer(0, 1);
    const double integer = IntegerElement(probe, thresholds, random);
    return IsUnsigned(dtype) && integer < 0 ? (ByteWidth(dtype) == 1 ? 256 + integer : -integer) : integer;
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
