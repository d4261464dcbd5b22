// Converts a model to other types, and leaves in its float type what a narrower one would spoil.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/precision/evidence.h"
#include "opexpand/precision/report.h"

namespace opexpand::inline internal {

// Throws unless each is a float type to another, or int64 and int32 to each other.
void CheckConversions(const TypeMap& types);

// If a branch does not suit the shapes, those that are never taken are folded away first.
void InferReachable(Graph& graph, const Context& context);

struct ConvertedGraph {
  Graph graph;
  std::vector<KeptWide> kept;
};

// Changes weights, inputs, outputs and all between.
ConvertedGraph ConvertSafely(const Evidence& evidence, const TypeMap& types, const Context& context);

}  // namespace opexpand::inline internal
