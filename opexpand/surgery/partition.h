// Decides which nodes of a graph go to the target and which to the CPU, in as few parts as possible.
#pragma once

#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// The nodes of one part.
struct Leg {
  bool on_target = false;
  // In the graph's order. A node that depends on no input, or dequantises, is in each leg that reads it.
  std::vector<NodeId> nodes;
  double work = 0;
};

// The graph is inferred, and `blocked` has a flag for each node. Legs alternate, and read only earlier ones. The
// target's lightest legs are given up, as far as they hold under 8% of the work that it could do.
std::vector<Leg> Partition(const Graph& graph, const std::vector<bool>& blocked);

}  // namespace opexpand::inline internal
