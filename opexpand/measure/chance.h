// Holds a random result against the draws of its reference.
#pragma once

#include <string>
#include <vector>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// How far apart the draws lie.
struct Chance {
  double element = 0;
  double mean = 0;
  double deviation = 0;
};

inline constexpr int kDrawsForChance = 16;
// They have one shape.
Chance ChanceOf(const std::vector<Tensor>& draws);

// How far an element may be from that of one draw.
double LeewayOf(const Chance& chance);
// Empty if the mean and the deviation of the elements are those of the draw, within chance and `atol`.
std::string DistributionMismatch(const Tensor& actual, const Tensor& draw, const Chance& chance, double atol);

}  // namespace opexpand::inline internal
