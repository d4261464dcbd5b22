// Reads from a graph what its blocked nodes are due to, and which changes to its interface may help.
#pragma once

#include "opexpand/surgery/blocked_nodes.h"
#include "opexpand/toolkit/reports.h"
#include "opexpand/toolkit/requests.h"

namespace opexpand::inline internal {

// One for each op that is blocked by itself or makes a shape depend on the data, with the nodes that are blocked for
// that reason. The largest comes first. There is no advice yet.
std::vector<Cause> RootCauses(const Rewritten& rewritten, const Target& target, const RuleRegistry& rules);

// Each way to freeze one input that alone decides the branch of an If with blocked nodes.
std::vector<InputValue> BranchSettings(const Graph& graph, const Labels& blocked);
// The inputs that the nodes take directly and that look like settings: they are small, or have a default.
std::vector<const GraphInput*> SettingsOf(const Graph& graph, const Labels& labels);
// The tensors to cut at, so that the blocked nodes and all that follows them go; none unless most of the graph stays.
Strings CutBefore(const Graph& graph, const Labels& blocked);

}  // namespace opexpand::inline internal
