// Which values are used as a mask is.
#pragma once

#include "opexpand/analysis/dataflow.h"

namespace opexpand::inline internal {

// Whether each value, moved about and scaled, is counted, is decided on, becomes a fill or goes into an op that may do
// any of that. A model may then rely on its being 0 or 1.
GraphFacts<char> TraceGates(const Graph& graph);

}  // namespace opexpand::inline internal
