// Holds a node that was read against the signature of its op.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// `kind` is "input" or "output".
void CheckVariadic(const std::vector<Parameter>& parameters, const ValueIds& values, std::string_view kind);
void CheckFlags(const Operation& op);

// Runtimes add to their own ops without a new version. A node that has such an addition becomes an undeclared one,
// which can be kept or cut off, but which no rule expands.
void StandInForLaterForm(Node& node);

}  // namespace opexpand::inline internal
