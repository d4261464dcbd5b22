// Makes a float32 graph compute as a backend does that holds every value in float16.
#pragma once

#include <functional>

#include "opexpand/expander/context.h"
#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

using NodeTest = std::function<bool(const Node& node)>;

// Each op is wide inside. So is a value that only passes between nodes for which `is_wide` holds. A rounded value has
// the name of the exact one. The graph is inferred; the result must be run without fusing.
Graph WithRoundings(Graph graph, const NodeTest& is_wide, const Context& context);

}  // namespace opexpand::inline internal
