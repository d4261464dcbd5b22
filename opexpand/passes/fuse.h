// The pass that replaces what patterns match.
#pragma once

#include <string>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/expander/rewriter.h"

namespace opexpand {

struct Fusion {
  std::string pattern;
  Strings nodes;  // The labels of those replaced. The last gave the result.
};

// A quick look: false if no pattern can match, since the graph lacks an op of each.
bool MayFuse(const Graph& graph, const Context& context);

// The graph must be inferred. Appends to `fusions`.
Graph Fuse(Graph graph, const Context& context, const Legality& legality, std::vector<Fusion>& fusions);

// Whether these nodes are to give way to the patch.
using FusionApproval = std::function<bool(const Graph& graph, const std::vector<NodeId>& nodes, const Graph& patch)>;
// For the main graph or one subgraph.
void FuseIf(Rewriter& rewriter, const FusionApproval& approves, std::vector<Fusion>& fusions);

}  // namespace opexpand
