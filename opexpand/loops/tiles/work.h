// What is to be done for each tile, as a graph of the operations that chains and loops really have.
#pragma once

#include <cstdint>
#include <vector>

#include "opexpand/loops/tiles/chain.h"
#include "opexpand/loops/tiles/loops.h"
#include "opexpand/loops/tiles/tiling.h"

namespace opexpand::tiles {

// Memory that outlives a tile.
struct Home {
  enum Kind { kInput, kOutput, kConstant, kTotal };

  Kind kind = kInput;
  size_t width = 0;   // Of an element.
  RegionView view;    // Of an input or output.
  uint64_t bits = 0;  // Of a constant.
};

// A value of the tile, and how it comes about.
struct Work {
  // Of two with the same extent, the earlier kind can run first.
  enum Kind { kAtHome, kGather, kLanes, kLoop, kScatter };

  Kind kind = kAtHome;
  Extent extent = kOne;  // What it runs over. A reduction's result has no columns.
  size_t width = 0;
  std::vector<int> operands;  // Earlier work.
  LaneOp op = LaneOp::kLoad;
  Loop loop = nullptr;
  bool reduces = false;
  int home = -1;     // Where the value lies or is put; -1 for the workspace.
  int strided = -1;  // The home that is gathered from or scattered to.
  // Where a row spans several tiles, they are all visited once for each pass. This is the first that can compute it.
  int pass = 0;

  Extent result_extent() const { return reduces ? extent & kRows : extent; }
};

struct WorkGraph {
  std::vector<Home> homes;
  std::vector<Work> work;
  std::vector<std::vector<int>> goals;  // For each pass, the work that it is there for.
};

// The region is Simplified. Throws if an op lacks its operands' type.
WorkGraph LowerRegion(const Region& region, const Tiling& tiling);

}  // namespace opexpand::tiles
