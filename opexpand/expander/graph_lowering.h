// One walk over one graph, be it a model's, a subgraph or a patch: each node is inferred, then folded, kept or
// expanded.
#pragma once

#include "opexpand/expander/legaliser.h"

namespace opexpand::inline internal {

// In a patch, the walk stops at the first blocked node, and the graph that it returns is empty.
Lowered LowerGraph(Graph graph, Legaliser& legaliser, bool is_main = false);

}  // namespace opexpand::inline internal
