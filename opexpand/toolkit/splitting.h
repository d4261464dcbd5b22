// Splits a model into the parts that a target takes, and those that are left for the CPU.
#pragma once

#include "opexpand/ir/chain.h"
#include "opexpand/toolkit/consultation.h"

namespace opexpand::inline internal {

struct Split {
  Chain chain;
  Rewritten joined;                    // With what the target's parts became.
  std::vector<BackendReport> answers;  // One for each part on the target, if a backend was asked.
};

// `consultation` may be null. Throws if no part fits the target.
Split SplitModel(const Toolkit& toolkit, const Model& model, const Target& target, RewriteOptions options,
                 Consultation* consultation);

}  // namespace opexpand::inline internal
