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
  double count = 0;  // Of elements. Unless it is 0, no element has a counterpart.
};

inline constexpr int kDrawsForChance = 16;

Chance ChanceOf(const std::vector<Tensor>& draws);

// How far an element may be from that of one draw.
double LeewayOf(const Chance& chance);
// Empty if the elements are as many as those of the draw, as finite, and of its mean and deviation, within chance and
// `atol`.
std::string DistributionMismatch(const Tensor& actual, const Tensor& draw, const Chance& chance, double atol);

}  // namespace opexpand::inline internal
