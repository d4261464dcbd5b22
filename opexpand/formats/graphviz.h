// Describes a graph to Graphviz.
#pragma once

#include <string>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

struct DrawingOptions {
  std::vector<bool> on_cpu;  // By node. It may be empty.
  std::string caption;
  bool all_nodes = false;  // Or else a large graph is drawn by blocks.
};

// The main graph in the DOT language, with the types of an inferred graph on its edges. The nodes that one source node
// was expanded into are boxed under its name. Constants are written into the nodes that use them.
std::string GraphvizText(const Graph& graph, DrawingOptions options);

}  // namespace opexpand::inline internal
