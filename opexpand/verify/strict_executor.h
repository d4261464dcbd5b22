// The executor, where its results are compared with those of another runtime.
#pragma once

#include "opexpand/executor/executor.h"

namespace opexpand::inline internal {

// It takes none of the latitude that a node gives, as by accuracy_level. Throws an unsupported-model Error for a model
// that draws random numbers, since they would be no other runtime's.
Executor StrictExecutor(Model model, const Context& context, const KernelRegistry& kernels, bool fuse = true);

}  // namespace opexpand::inline internal
