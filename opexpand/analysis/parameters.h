// Which values say how to compute, and are not what is computed on.
#pragma once

#include "opexpand/analysis/sources.h"

namespace opexpand::inline internal {

// Whether each value leads to a size, an index, a scale or the like, so that only its real values are sure to make
// sense. The graph is inferred, as far as it can be.
GraphFacts<char> TraceParameters(const Graph& graph, const GraphFacts<Sources>& sources);

}  // namespace opexpand::inline internal
