// Keeps tensors within a maximum rank, by merging the axes that an op treats alike.
#pragma once

#include "opexpand/expander/context.h"

namespace opexpand {

// On an inferred graph, not entering its subgraphs. A tensor above the rank stays alive only where it is an input or
// output of the graph, or of a node whose axes can't be merged; the rest are left as dead nodes.
Graph MergeAxes(Graph graph, int64_t max_rank, const Context& context);

}  // namespace opexpand
