// Traces the nodes that a rewrite left blocked to those of a graph.
#pragma once

#include <set>
#include <string>

#include "opexpand/passes/rewrite.h"

namespace opexpand::inline internal {

using Labels = std::set<std::string>;

Labels BlockedLabels(const Rewritten& rewritten);
// With the source nodes that the blocked ones came from.
Labels BlockedSources(const Rewritten& rewritten);
// Those of the labels that the node has, or a node in its subgraphs.
Strings LabelsWithin(const Graph& graph, const Node& node, const Labels& labels);

}  // namespace opexpand::inline internal
