// Memory for what a model reads in every run. On huge pages it is quicker to fill, and to walk through.
#pragma once

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// Uninitialised bytes, aligned to a cache line. Tensors share mappings, each of which lives as long as any of them.
Tensor AllocateOnHugePages(int64_t bytes);

}  // namespace opexpand::inline internal
