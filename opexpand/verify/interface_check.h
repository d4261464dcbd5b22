// Holds the inputs and outputs of two models against each other.
#pragma once

#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

Strings OutputNames(const Graph& graph);

// Throws unless they correspond by name. Returns what a caller who goes by position would get wrong.
Strings CheckCorrespondence(const Graph& original, const Graph& rewritten, const Feeds& frozen);

// The original's graph, with the sizes that the rewritten model has fixed.
Graph WithShapesOf(Graph original, const Graph& rewritten);

// The original, taking inputs of the rewritten model's types, which may be narrower in dtype, shape and bounds.
Model WithInputsOf(Model original, const Model& rewritten);

}  // namespace opexpand::inline internal
