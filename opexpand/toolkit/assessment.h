// Tells how a model stands with a target: what is illegal, and what mends it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand::inline internal {

// Blocked nodes first, and otherwise the most frequent. There is no advice yet.
std::vector<Finding> GroupDecisions(const std::vector<Decision>& decisions);

// Rewrites, and leaves in what is blocked.
Assessment Survey(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options);

// The nodes of a rewritten graph that come from rules which compute in float32 whatever their inputs' type, and that
// give float32. A backend that runs a model in 16 bits should leave them in float32.
Strings NodesToKeepInFloat32(const Graph& rewritten, const RuleRegistry& rules);

}  // namespace opexpand::inline internal
