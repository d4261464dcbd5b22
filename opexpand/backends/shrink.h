// Bisects a failing part of a model, down to one that no longer fails without any of its nodes.
#pragma once

#include <functional>

#include "opexpand/backends/parts.h"

namespace opexpand::inline internal {

// `fails` must hold for `nodes`. It holds for the result too.
Nodes Shrink(const Parts& parts, Nodes nodes, const std::function<bool(const Nodes&)>& fails);

}  // namespace opexpand::inline internal
