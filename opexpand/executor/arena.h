// Places blocks of known lifetimes in one piece of memory.
#pragma once

#include <cstdint>
#include <vector>

namespace opexpand::inline internal {

// In use from time `first` to time `last`, both included.
struct Block {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaPlan {
  std::vector<int64_t> offsets;  // One for each block, aligned to a cache line.
  int64_t bytes = 0;
};

// Blocks that are in use at the same time don't overlap.
ArenaPlan PlanArena(const std::vector<Block>& blocks);

}  // namespace opexpand::inline internal
