// Reads Einsum's equation into one label for each axis.
#pragma once

#include <string_view>
#include <vector>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

// A letter's label is its character code. The axes of an ellipsis are -n to -1, so that they align on the right.
struct EinsumEquation {
  std::vector<Ints> inputs;
  Ints output;
};

// Throws if the text is malformed, or does not fit inputs of these ranks.
EinsumEquation ParseEinsumEquation(std::string_view text, const Ints& ranks);

}  // namespace opexpand::inline internal
