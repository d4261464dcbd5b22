// Keeps quantised models quantised. Backends run DequantizeLinear → op → QuantizeLinear as one integer unit.
#pragma once

#include <vector>

#include "opexpand/expander/lower.h"

namespace opexpand {

bool IsQuantized(const Graph& graph);

// The passes need an inferred graph, and change no result.

// Before legalising: shifts uint8 values and their zero points by 128 into int8, where only that is legal.
Graph PreferSignedBytes(Graph graph, const OpRegistry& ops, const Legality& legality);

// After legalising: a movement op that a rule put at the edge of a unit becomes a unit of its own, or moves into the
// quantised weights, so that the op next to it is again between DequantizeLinear and QuantizeLinear.
Graph RestoreUnits(Graph graph, const Context& context, const Legality& legality);

// Says where quantisation became float arithmetic, and where a unit became several float ops.
Strings QuantizationWarnings(const Graph& result, const std::vector<Decision>& decisions);

}  // namespace opexpand
