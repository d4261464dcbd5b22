// Finds the division by a quantiser's scale that follows a product, which the product's own scale can take in.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/executor/constant_values.h"

namespace opexpand::inline internal {

// Each node is the only reader of the one before it, and has a constant as its other operand.
struct DividedSums {
  std::vector<NodeId> steps;  // They give the quotient of their result, if both operands are divided.
  NodeId division;
  ValueId divisor;  // One positive number, of a moderate size.
};

// The readers are those of the constants' graph, before it grew.
std::optional<DividedSums> FindDivision(const ConstantValues& constants,
                                        const std::vector<std::vector<NodeId>>& readers, ValueId sums);

}  // namespace opexpand::inline internal
