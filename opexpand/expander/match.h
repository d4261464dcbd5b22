// Compares a pattern's graph with the nodes that lead to one value.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

struct Match {
  ValueIds variables;         // For each input of the pattern.
  std::vector<NodeId> nodes;  // Those that it covers.
};

// Why a pattern did not match, in the attempt that covered the most nodes.
struct Miss {
  size_t nodes = 0;
  std::string why;
};

// `uses` counts the uses of the graph's values. See PatternRegistry for what counts as a match. `miss` must be
// empty, and means something only if there is no match.
std::optional<Match> MatchAt(const Graph& pattern, const Graph& graph, const std::vector<int>& uses, ValueId root,
                             Miss* miss = nullptr);

// Whether the op is one of those that products are spelt with, and so may match any other of them.
bool IsProductOp(const Operation& op);

}  // namespace opexpand::inline internal
