// Tells how a model stands with a target: what is illegal, what mends it, and what to try where nothing does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand {

// The nodes of one op that meet the same fate.
struct Finding {
  Decision decision;  // That of the first.
  Strings nodes;
  Strings advice;  // For blocked nodes: what to try.
};

// Blocked nodes first, and otherwise the most frequent. There is no advice yet.
std::vector<Finding> GroupDecisions(const std::vector<Decision>& decisions);

struct Assessment {
  Rewritten rewritten;  // With the blocked nodes left in.
  std::vector<Finding> findings;
  int64_t blocked_nodes = 0;
  int64_t projected_bytes = 0;  // An estimate of the rewritten model's file size, external data included.
};

// Advice to fix dims or allow approximations is given only where a trial rewrite shows that it helps.
Assessment Assess(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options = {});

// The nodes of a rewritten graph that come from rules which compute in float32 whatever their inputs' type, and that
// give float32. A backend that runs a model in 16 bits should leave them in float32.
Strings NodesToKeepInFloat32(const Graph& rewritten, const RuleRegistry& rules);

}  // namespace opexpand
