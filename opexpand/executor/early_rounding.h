// Keeps a quantised model's values in bytes where they are only moved.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// For a lowered graph, without its subgraphs. The parts of a Concat are quantised before they are joined, and bytes
// that would return to their own grid stay as they are. No result changes.
Graph WithBytesRoundedEarly(Graph graph, const Context& context);

}  // namespace opexpand::inline internal
