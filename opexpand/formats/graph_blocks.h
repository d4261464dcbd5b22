// Divides a large graph into blocks that a picture can show.
#pragma once

#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// Nodes that follow each other in the graph's order, and are all marked or all not.
struct NodeBlock {
  std::vector<NodeId> nodes;
  bool marked = false;
};

// Blocks whose ops come so many times in a row, as layers do. They hold the first time.
struct BlockRun {
  std::vector<NodeBlock> blocks;
  std::vector<std::vector<NodeId>> later_copies;  // Each lists its nodes in the order of the blocks' nodes.
};

// Constants are left out. The graph must be inferred.
std::vector<BlockRun> DivideIntoBlocks(const Graph& graph, const std::vector<bool>& marked);

}  // namespace opexpand::inline internal
