// What a policy decides for a conversion, and what it judges constants by.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// For one graph.
struct PrecisionPlan {
  Strings why_kept;             // By node; empty if it is converted.
  std::vector<bool> saturates;  // By node: its constants that are too large stand for infinity.
  std::vector<bool> stays;      // By value: an input or an output that keeps its type.
  std::vector<bool> unrounded;  // By value: a constant whose digits all count.
  std::map<std::pair<NodeId, std::string>, PrecisionPlan> subgraphs;
};

// How a constant fares in a narrower float type.
struct Fit {
  double largest_excess = 0;  // The largest finite magnitude, if the type can't hold it.
  double least_excess = 0;    // The least such.
  bool vanishes = false;      // All its elements, or one of a few, lose most of their digits.
  bool is_whole = false;      // It holds only whole numbers, and some would be rounded.

  bool fits() const { return largest_excess == 0 && !vanishes && !is_whole; }
};
Fit FitOf(const Tensor& constant, DType narrow);

double LeastNormal(DType dtype);
// Up to this, the float type holds every whole number.
double LargestWhole(DType dtype);

}  // namespace opexpand::inline internal
