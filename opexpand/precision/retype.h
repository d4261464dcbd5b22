// Makes a graph hold and compute one dtype in the place of another.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/precision/plan.h"
#include "opexpand/target/op_limits.h"

namespace opexpand::inline internal {

enum class Interface { kConverted, kKept };

// The graph must be inferred, and so is the result. An input or output for which an op's signature does not allow the
// new type keeps the old one, behind a Cast. Throws on a constant that the new type can't hold.
Graph ConvertTypes(const Graph& graph, const TypeMap& types, Interface interface, const Context& context);

// With a converted interface, but for what the plan keeps.
Graph ConvertByPlan(const Graph& graph, const TypeMap& types, const PrecisionPlan& plan, const Context& context);

}  // namespace opexpand::inline internal
