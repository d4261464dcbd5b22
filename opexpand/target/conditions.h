// The limits that relate several attributes or inputs, and so have a name instead of a key.
#pragma once

#include <optional>
#include <string>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// What it demands, if the call does not meet it. Throws for an unknown name.
std::optional<std::string> BrokenCondition(const std::string& name, const Call& call);

}  // namespace opexpand::inline internal
