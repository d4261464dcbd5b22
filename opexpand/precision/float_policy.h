// Decides which nodes keep their float type when a model is converted to a narrower one.
#pragma once

#include "opexpand/precision/plan.h"
#include "opexpand/target/op_limits.h"

namespace opexpand::inline internal {

// By name, the largest magnitude that a value of the main graph was seen to have.
using ObservedRanges = std::map<std::string, double, std::less<>>;

// The graph must be inferred.
PrecisionPlan PlanPrecision(const Graph& graph, const TypeMap& types, const ObservedRanges& observed);

}  // namespace opexpand::inline internal
