// The pass that shortens the chains of Cast, Reshape and Transpose that form where expansions meet.
#pragma once

#include "opexpand/expander/context.h"

namespace opexpand {

// The graph must be inferred. A chain changes only if a rule emitted part of it, and only into legal nodes.
Graph CleanUp(Graph graph, const Legality& legality);

}  // namespace opexpand
