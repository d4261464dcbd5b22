// Describes a graph to Graphviz.
#pragma once

#include <string>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// The main graph in the DOT language, with the types of an inferred graph on its edges. The nodes that one source node
// was expanded into are boxed under its name. Constants are written into the nodes that use them.
std::string GraphvizText(const Graph& graph);

}  // namespace opexpand::inline internal
