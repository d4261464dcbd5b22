// Rewrites a whole model for a target, by the passes of pipeline.cc.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/expander/lower.h"
#include "opexpand/ir/model.h"
#include "opexpand/passes/fuse.h"
#include "opexpand/target/target.h"

namespace opexpand {

// A pass that has run.
struct PassRecord {
  std::string name;
  int opset;      // That the rewrite is for.
  int64_t nodes;  // In the main graph afterwards.
  double seconds;
};

struct RewriteOptions {
  // Without one, the model's stays, within the target's range; if that blocks a node, the target's ceiling is tried.
  std::optional<int> opset;
  // Leave the nodes that can't be lowered in the result, instead of throwing.
  bool partial = false;
  // Its legality is ignored: the target and the opset decide.
  LowerOptions lowering;
  std::function<void(const PassRecord& pass, const Graph& graph)> after_pass;
  // Also merge, shorten and fold the nodes that are legal.
  bool simplify = false;
};

struct Rewritten {
  Model model;
  std::vector<Decision> decisions;
  Strings warnings;
  std::vector<Fusion> fusions;
};

// Throws, with the options that fix them, if the target needs fixed shapes and the inputs have none. Nearly every node
// would be blocked, and their list would hide the one cause.
void RequireFixedInputs(const Graph& graph, const Target& target);

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options = {});

}  // namespace opexpand
