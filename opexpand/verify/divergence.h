// Finds where a rewritten model first parts from its original.
#pragma once

#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

// The values that nodes of both main graphs give, and that the rewritten graph's `output` depends on, in its order.
Strings SharedValues(const Graph& original, const Graph& rewritten, std::string_view output);

// Makes those values outputs of the graph too.
void Expose(Graph& graph, const Strings& values);

// Tells which source node, and which rules, gave the rewritten graph's value.
Divergence Blame(const Graph& rewritten, const std::string& value, std::string mismatch);

}  // namespace opexpand::inline internal
