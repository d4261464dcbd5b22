// Converts a model to other types, and leaves in its float type what a narrower one would spoil.
#pragma once

#include <functional>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/precision/float_policy.h"
#include "opexpand/precision/report.h"
#include "opexpand/target/target.h"

namespace opexpand::inline internal {

struct ConversionRequest {
  TypeMap types;  // A float type to another, or int64 and int32 to each other.
  const Target& target;
  // Runs the inferred graph on the user's samples.
  std::function<ObservedRanges(const Graph& graph)> observe;
};

// Changes weights, inputs, outputs and all between. Returns what keeps its type.
std::vector<KeptWide> ConvertSafely(Graph& graph, const ConversionRequest& conversion, const Context& context);

}  // namespace opexpand::inline internal
