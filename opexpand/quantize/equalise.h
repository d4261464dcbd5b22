// Gives the channels of activations like ranges, by scales that the weights on both sides take in.
#pragma once

#include "opexpand/quantize/stepper.h"
#include "opexpand/target/quantization_scheme.h"

namespace opexpand::inline internal {

// The model is inferred, and computes the same afterwards. `bits` is the width that activations will have. Returns
// whether it changed anything.
bool EqualiseChannels(Model& model, std::span<const Sample> samples, const QuantizationScheme& scheme, int bits,
                      const Legality& legality, const Lab& lab);

}  // namespace opexpand::inline internal
