// Finds a quantiser's last steps in a region, which integers do in half as many instructions.
#pragma once

#include <optional>

#include "opexpand/loops/region.h"

namespace opexpand::tiles {

// Cast(Min(Max(Round(value) + zero, low), high)), from float32 to bytes. The three are whole numbers of that type.
struct ByteRounding {
  int value;  // A step.
  int zero;
  int low;
  int high;
};

std::optional<ByteRounding> FindByteRounding(const Region& region, const RegionStep& cast);

}  // namespace opexpand::tiles
