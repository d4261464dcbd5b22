// Which vector register holds each value of a chain's code, and how many vectors its loop takes at a time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "opexpand/loops/codegen/vector_code.h"

namespace opexpand::tiles {

// Registers 0 and 1 are left for operands on their way from memory. No value is spilt.
struct RegisterPlan {
  struct Body {
    int vectors = 1;          // Each instruction is repeated for so many, which hides its latency.
    std::vector<int> firsts;  // For each instruction with a result, the first of its `vectors` registers.
  };

  VectorCode code;
  Body quick;
  Body careful;
  Body single;  // The careful code again, for one vector or element.
  // For each reduction. A maximum has the next register too, for the lanes that have seen a NaN.
  std::vector<int> accumulators;
  std::map<VectorValue, int> residents;  // The constants and splats for which registers were left.
};

// For rows of mostly `row_vectors` whole vectors. Nullopt if the chain can't be translated, or needs more registers.
std::optional<RegisterPlan> PlanRegisters(const Chain& chain, int registers, int64_t row_vectors);

}  // namespace opexpand::tiles
