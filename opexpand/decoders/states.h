// Finds the inputs of a fixed shape that the host takes from an output, and tells which outputs are left for the user.
#pragma once

#include "opexpand/decoders/extents.h"
#include "opexpand/decoders/interface.h"

namespace opexpand::decoders {

// Gives the interface its states and results. The graph is prefill's step, with the symbols of `sizes`.
void ClassifyOutputs(const Graph& step, const StepSizes& sizes, Interface& interface);

// Drops the outputs that tell the host nothing: those that are empty, and those that only repeat an input.
void DropIdleOutputs(Graph& step, const Interface& interface);

}  // namespace opexpand::decoders
