// Spells a float model in the ways that quantise best. Each leaves what it computes as it is.
#pragma once

#include "opexpand/quantize/stepper.h"

namespace opexpand::inline internal {

// Each takes an inferred graph, emits only legal nodes, and returns whether it changed any.

// A product by constant weights becomes a Gemm, with any sum after it as its bias. That saves a rounding, and gives
// bias correction its place.
bool GiveProductsBiases(Graph& graph, const Legality& legality, const Context& context);

// An activation whose rule is x times a gate is spelt so. Then the channels of x can have scales of their own.
bool SpellGates(Graph& graph, const Legality& legality, const Context& context);

// A mask's fill becomes a number that just hides the scores on the samples, with room to spare.
bool SoftenMasks(Model& model, std::span<const Sample> samples, const Lab& lab);

}  // namespace opexpand::inline internal
