// The pass that replaces what patterns match.
#pragma once

#include <string>
#include <vector>

#include "opexpand/expander/context.h"

namespace opexpand {

struct Fusion {
  std::string pattern;
  Strings nodes;  // The labels of those replaced. The last gave the result.
};

// A quick look: false if no pattern can match, since the graph lacks an op of each.
bool MayFuse(const Graph& graph, const Context& context);

// The graph must be inferred. Appends to `fusions`.
Graph Fuse(Graph graph, const Context& context, const Legality& legality, std::vector<Fusion>& fusions);

}  // namespace opexpand
