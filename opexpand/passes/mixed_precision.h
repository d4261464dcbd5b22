// Converts a model to other types, and leaves in its float type what a narrower one would spoil.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/passes/precision_plan.h"
#include "opexpand/passes/rewrite.h"

namespace opexpand::inline internal {

// As ConvertTypes() with a converted interface.
Graph ConvertByPlan(const Graph& graph, const TypeMap& types, const PrecisionPlan& plan, const Context& context);

// Infers the graph. If a branch does not suit the shapes, first folds away those that are never taken.
void InferReachable(Graph& graph, const Context& context);

// As ConvertModel(). Returns what keeps its type.
std::vector<KeptWide> ConvertSafely(Model& model, const TypeMap& types, const ObservedRanges& observed,
                                    const Context& context);

}  // namespace opexpand::inline internal
