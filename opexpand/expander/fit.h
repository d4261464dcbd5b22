// Meets a target's demands on the whole graph: a maximum rank, explicit broadcasts, and types that must not occur.
#pragma once

#include "opexpand/expander/lower.h"
#include "opexpand/expander/target.h"

namespace opexpand {

// Nullopt if the inferred graph meets the demands already. The result is to be lowered again, which folds the new
// constants and finds what could not be mended. `decisions` gains one for each node of the source that changes.
std::optional<Graph> FitGraph(const Graph& graph, const GraphDemands& demands, const Context& context,
                              std::vector<Decision>& decisions);

// Whether the call has one of these types where its signature allows the replacement. Casts are the way to and from the
// rest.
bool HasReplacedTypes(const Call& call, const TypeMap& types);

// Whether the op broadcasts its inputs with each other, and they differ in shape.
bool BroadcastsImplicitly(const Call& call);

}  // namespace opexpand
