// Kernels for images that lie as [images, spatial..., channels], as convolutions leave them.
#pragma once

#include <optional>

#include "opexpand/kernels/kernel.h"

namespace opexpand::inline internal {

// Nullopt for a form that only the usual kernel has.
std::optional<SizedKernel> MaxPoolChannelsLast(const Call& call);

// From float32 [images, positions, channels] to [images, channels].
SizedKernel SumOverPositions(int64_t images, int64_t positions, int64_t channels);

}  // namespace opexpand::inline internal
