// Cuts a model into a chain of parts.
#pragma once

#include "opexpand/ir/chain.h"
#include "opexpand/surgery/partition.h"

namespace opexpand::inline internal {

// The type that an input or an output can state for the value. Throws if it is unknown.
Abstract InterfaceType(const GraphValue& value);

// Gives each computed value a name of its own: that of its output, if it is one.
void NameValuesApart(Graph& graph);

// The model is inferred, and its values are named apart.
Chain CutIntoParts(const Model& model, const std::vector<Leg>& legs);

}  // namespace opexpand::inline internal
