// Which values hold a mask's fills, and whether a smaller fill would do as well.
#pragma once

#include "opexpand/analysis/dataflow.h"
#include "opexpand/ir/interval.h"

namespace opexpand::inline internal {

struct Fill {
  double size = 0;         // The most that its fills add up to, once each is cut to FiniteMaskFill() of float16.
  double largest = 0;      // Of the fills as they are.
  bool only_hides = true;  // They are negative.
  bool matters = false;    // Something that reads it tells one huge number from another.

  bool is_harmless() const { return size > 0 && !matters; }
  bool operator==(const Fill&) const = default;
};

// The constant that the node fills its result with, if it does; else null.
const Tensor* FillerOf(const Node& node);

GraphFacts<Fill> TraceFills(const Graph& graph, const GraphFacts<Interval>& intervals);

}  // namespace opexpand::inline internal
