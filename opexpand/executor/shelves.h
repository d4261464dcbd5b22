// An arena for threads that share each step's result out in order. Blocks take turns on a few shelves, each in the
// middle of its own. So a thread writes mostly the lines that it wrote before, and need not take them from another's
// cache.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/executor/arena.h"

namespace opexpand::inline internal {

class Shelves {
 public:
  // Blocks that are about as large in the example share a shelf. Nullopt if too many are in use at once.
  static std::optional<Shelves> For(const std::vector<Lifetime>& blocks, const Ints& example_sizes);

  // As ArenaPlanner's.
  ArenaPlan Plan(const Ints& bytes) const;

 private:
  std::vector<int> shelf_of_block_;
  size_t count_ = 0;
};

}  // namespace opexpand::inline internal
