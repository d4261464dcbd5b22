// The families of built-in kernels that are not elementwise, for RegisterBuiltinKernels.
#pragma once

#include "opexpand/kernels/kernel.h"

namespace opexpand::inline internal {

// Identity, Shape, Reshape, Transpose, Slice, Concat and Pad.
void RegisterMovementKernels(KernelRegistry& kernels);
// Gather, GatherElements, ScatterND, Range and NonZero.
void RegisterIndexingKernels(KernelRegistry& kernels);
// ArgMax, CumSum and TopK.
void RegisterAxisKernels(KernelRegistry& kernels);
// MaxPool.
void RegisterPoolingKernels(KernelRegistry& kernels);
void RegisterMatMulKernels(KernelRegistry& kernels);
void RegisterConvKernels(KernelRegistry& kernels);
// Cast from integers narrower than a byte.
void RegisterUnpackingKernels(KernelRegistry& kernels);
// RandomUniform and RandomUniformLike.
void RegisterRandomKernels(KernelRegistry& kernels);

}  // namespace opexpand::inline internal
