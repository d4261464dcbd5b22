// Gives masks a fill that every arithmetic holds. NPUs mistake an infinity for a NaN, and no scale can span one.
#pragma once

#include "opexpand/expander/context.h"

namespace opexpand::decoders {

// Only where nothing tells one huge number from another. The graph is inferred.
Graph WithFiniteMasks(Graph graph, const Context& context);

}  // namespace opexpand::decoders
