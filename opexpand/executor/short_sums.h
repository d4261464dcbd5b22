// Spells a sum over a few slices as additions, which run along the rows and fuse with their neighbours.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// For an inferred graph, without its subgraphs. A region would read such a sum through transposing strides.
Graph WithShortSumsAdded(Graph graph, const Context& context);

}  // namespace opexpand::inline internal
