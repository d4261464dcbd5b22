// The kernels of single elementwise ops, broadcasts and reductions.
#pragma once

#include "opexpand/kernels/kernel.h"

namespace opexpand::inline internal {

// Every op that can join a region, with reductions over any axes, and Expand and BroadcastTo for every dtype.
void RegisterElementwiseKernels(KernelRegistry& kernels);

}  // namespace opexpand::inline internal
