// Gathers runs that are shorter than a vector by shuffling bytes, where a plain gather would take a store for each run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "opexpand/loops/tiles/loops.h"

namespace opexpand::tiles {

// Each 16 bytes of the dense copy are picked from 16 adjacent bytes of the tensor.
struct Shuffles {
  using Picks = std::array<uint8_t, 16>;
  struct Piece {
    int32_t source = 0;  // An offset in the tensor.
    int32_t picks = 0;   // An index.
  };

  std::vector<Piece> pieces;
  std::vector<Picks> picks;
};

// Nullopt if the runs are long or lie far apart, or the processor can't shuffle bytes.
std::optional<Shuffles> PlanShuffles(const Runs& runs);
// Reads nothing before the first run or after the last.
void Gather(const Shuffles& shuffles, const std::byte* tensor, std::byte* dense);

}  // namespace opexpand::tiles
