// Keeps what is computed from external weights out of memory, as they are. Or else each pass that changes all of them
// would add another copy.
#pragma once

#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// If the call reads a tensor in a file, moves its large results into mapped files with no name. Without room for those
// in the temporary folder, they stay as they are.
void SpillResults(const Call& call, std::vector<Tensor>& results);

}  // namespace opexpand::inline internal
