// Which values a narrower float type would spoil, and why.
#pragma once

#include <string>

#include "opexpand/precision/evidence.h"

namespace opexpand::inline internal {

struct Hazard {
  enum class Risk : uint8_t {
    kNone,
    kDigits,       // Its readers need it as it is.
    kAllDigits,    // And so does whoever it is handed on to, the model's caller too.
    kMayOverflow,  // It would, for some operands that fit.
    kOverflows,
  };

  Risk risk = Risk::kNone;
  std::string why;
  Interval reach;         // If the values before it that are at no risk fit the narrower type.
  int heavy_ops = 0;      // Since the risk of an overflow began.
  int additions = 0;      // In a row.
  bool is_total = false;  // It is a sum over an axis, or a power of one, such as normalises a row.

  bool is_wide() const { return risk != Risk::kNone; }
  bool operator==(const Hazard&) const = default;
};

// Whether a value of that type loses range or digits under the map.
bool Narrows(DType dtype, const TypeMap& types);

// Whether the node multiplies a mask's zeros and ones by its fill.
bool MakesMask(const Node& node, const GraphFacts<Fill>& fills);

// A constant's hazard says whether it can be rounded.
GraphFacts<Hazard> TraceHazards(const Evidence& evidence, const TypeMap& types);

}  // namespace opexpand::inline internal
