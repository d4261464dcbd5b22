// Rewrites a whole model for a target: fold, fuse, legalise, clean up.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/expander/fuse.h"
#include "opexpand/expander/lower.h"
#include "opexpand/expander/target.h"
#include "opexpand/ir/model.h"

namespace opexpand {

struct RewriteOptions {
  // Without one, the model's stays, within the target's range; if that blocks a node, the target's ceiling is tried.
  std::optional<int> opset;
  // Leave the nodes that can't be lowered in the result, instead of throwing.
  bool partial = false;
  // Its legality is ignored: the target and the opset decide.
  LowerOptions lowering;
};

struct Rewritten {
  Model model;
  std::vector<Decision> decisions;
  Strings warnings;
  std::vector<Fusion> fusions;
};

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options = {});

}  // namespace opexpand
