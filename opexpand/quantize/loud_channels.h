// Gives the few channels that are far larger than the rest a path of their own, between two products.
#pragma once

#include "opexpand/quantize/stepper.h"

namespace opexpand::inline internal {

// This is for activations that no scale carries through, such as Gelu. The model is inferred, computes the same
// afterwards, and has no more multiply-adds. Returns whether it changed anything.
bool SeparateLoudChannels(Model& model, std::span<const Sample> samples, const Legality& legality, const Lab& lab);

}  // namespace opexpand::inline internal
