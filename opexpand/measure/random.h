// Seeded numbers that are the same everywhere. The standard library's distributions differ between its
// implementations; its engines don't.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

namespace opexpand::inline internal {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  // Both ends are included.
  double Integer(double min, double max) { return min + std::floor(Uniform() * (max - min + 1)); }
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace opexpand::inline internal
