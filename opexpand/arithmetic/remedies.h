// Changes a float32 model, but not what it computes, so that float16 bears it.
#pragma once

#include "opexpand/arithmetic/observe.h"
#include "opexpand/passes/fuse.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/precision/report.h"
#include "opexpand/target/target.h"

namespace opexpand::inline internal {

struct Remedied {
  Model model;  // Inferred, with its values named apart.
  SampleRuns runs;
  std::vector<Fusion> fusions;
  Strings remedies;
  bool is_changed = false;
};

// Puts fused ops, which are wide inside, in the place of spelt-out ones that may overflow; unless one is asked for, it
// raises the model's opset to reach them. Then rescales what the samples show to be large.
Remedied RemedyForFloat16(const Model& model, const Target& target, const RewriteOptions& options, const Lab& lab);

}  // namespace opexpand::inline internal
