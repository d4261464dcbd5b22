// Whether what a pattern states and what a node has mean the same, however each is spelt.
#pragma once

#include <optional>
#include <string>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// Exporters round constants to the tensor's type, or print them with six digits.
bool Near(double found, double sought, DType dtype);

// The first of the node's attributes that means something else, as "axis = 1, not -1".
std::optional<std::string> OtherAttribute(const Operation& sought, const Call& found);

// Whether that input of the node is a list of axes, and names those of `sought`.
bool NamesSameAxes(const Abstract& sought, const Call& found, size_t input);

}  // namespace opexpand::inline internal
