// The text by which a target file names one exact form of a node.
#pragma once

#include <string>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// "Gather<axis = 1>(float32[2,3], const int64[] {2}) -> float32[2]", in ASCII. Target files store it, so it must
// never change for a form that has one. A subgraph, and a constant of more than 8 elements, show only their kind.
std::string FormText(const Call& call);

}  // namespace opexpand::inline internal
