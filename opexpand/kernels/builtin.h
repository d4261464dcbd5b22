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
// MatMul and Conv.
void RegisterProductKernels(KernelRegistry& kernels);

// Under OMP_PROC_BIND, loading oneDNN's OpenMP pins the first thread to one core, and with it all that it starts.
void UndoOpenMpBinding();

}  // namespace opexpand::inline internal
