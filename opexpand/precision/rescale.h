// Carries a power of two through each stretch of a graph whose values are too large for float16.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/precision/evidence.h"

namespace opexpand::inline internal {

// A quarter of its range, which leaves room for the inputs that no sample was.
inline constexpr double kRoomyInFloat16 = 0x1p14;

struct Rescaled {
  Graph graph;
  Strings stretches;  // One sentence for each.
};

// A stretch is linear in its values, as a residual stream is. The power goes into the weights before it, and comes out
// at the normalisations and weights after it. Nullopt if no stretch both needs and allows that.
std::optional<Rescaled> RescaleLargeValues(const Evidence& evidence, const Context& context);

}  // namespace opexpand::inline internal
