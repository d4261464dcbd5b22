// The finished plan for a region: what to run for each tile, in which order, and where each value lies.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "opexpand/loops/codegen/machine_code.h"
#include "opexpand/loops/tiles/shuffles.h"
#include "opexpand/loops/tiles/work.h"

namespace opexpand::tiles {

struct LoopCall {
  Loop loop = nullptr;
  std::vector<Operand> in;
  Operand out;
};

// A gather or a scatter.
struct Move {
  bool gathers = true;
  int strided = 0;             // A home.
  int dense = 0;               // A place.
  int run_axis = -1;           // The last of the extent's axes, if it has any.
  int cut_axis = -1;           // The first of the others, if there are any.
  int64_t runs_per_index = 1;  // Of the cut axis.
  Ints offsets;
  // If the next tile often gathers the same elements, the place that remembers which ones are there already.
  int memo = -1;
  std::optional<Shuffles> shuffles;  // A faster way to gather a whole tile.
};

struct Instruction {
  Extent extent = kOne;
  std::variant<Chain, MachineCode, LoopCall, Move> action;
};

// A place is a pointer. The first are the homes, in the current tile; the others point into a thread's workspace.
struct Program {
  Tiling tiling;
  std::vector<Home> homes;
  std::vector<size_t> workspace_offsets;  // Of the places after the homes.
  size_t workspace_bytes = 0;
  std::vector<std::vector<Instruction>> passes;
  bool streams = false;
  int64_t cost_per_element = 1;  // In the units of kTaskCost.
  // Most tiles follow the one before along this axis. That moves some homes, each by so many bytes.
  int sliding_axis = 0;
  std::vector<std::pair<int, int64_t>> slides;
};

Program Schedule(WorkGraph graph, Tiling tiling);

}  // namespace opexpand::tiles
