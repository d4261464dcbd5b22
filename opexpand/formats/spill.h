// Keeps what is computed from external weights out of memory, as they are. Or else each pass that changes all of them
// would add another copy.
#pragma once

#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// If the call reads a tensor in a file, moves its large results into mapped files with no name. Without room for those
// in the temporary folder, they stay as they are.
void SpillResults(const Call& call, std::vector<Tensor>& results);

// Makes a graph that was read in place fit to be rewritten: its weights get aligned files of their own, or else copies.
void SpillLentWeights(Graph& graph);
// Moves the large constants of the main graph that are in memory into such files, as far as there is room.
void SpillConstants(Graph& graph);

}  // namespace opexpand::inline internal
