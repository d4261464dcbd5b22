// What each value is used as, and so how many of its digits count.
#pragma once

#include <map>
#include <string>

#include "opexpand/analysis/dataflow.h"
#include "opexpand/analysis/unfolding.h"

namespace opexpand::inline internal {

struct Role {
  // From the least demanding to the most.
  enum class Kind : uint8_t {
    kData,
    kCompared,
    kAngle,
    kDelicate,  // A run has shown that what follows magnifies its rounding.
    kCoordinate,
    kIndex,
    kSize,
  };

  Kind kind = Kind::kData;
  int64_t rows = 0;  // Of the longest table that it indexes as it is.

  bool needs_digits() const { return kind > Kind::kCompared; }
  bool operator==(const Role&) const = default;
};

// "an index".
std::string ToString(Role::Kind kind);

// A role holds for all that feeds the value, back to the last heavy op or normalisation. The graph is inferred.
GraphFacts<Role> TraceRoles(const Graph& graph, const Unfolding& unfolding, const std::map<ValueId, Role>& seeds = {});

}  // namespace opexpand::inline internal
