// Splits a model into the parts that a target takes, and those that are left for the CPU.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "opexpand/ir/chain.h"
#include "opexpand/surgery/blocked_nodes.h"

namespace opexpand::inline internal {

struct Split {
  Chain chain;
  Rewritten joined;  // With what the target's parts became.
};

// What a real backend makes of a part.
struct FittedPart {
  Rewritten rewritten;
  std::optional<std::string> fault;
  Labels failing;
};
// It is given the whole, the chain that this was cut into, and the index of a part. Its last call for each of the
// target's parts is on the chain that is returned.
using PartFitter = std::function<FittedPart(const Model& whole, const Chain& chain, size_t index)>;

// Throws if no part fits the target.
Split SplitModel(const Model& model, const Target& target, const Context& context, RewriteOptions options,
                 const Labels& for_cpu = {}, const PartFitter& fit = nullptr);

// The ops of the CPU's parts that are not ONNX's own.
std::set<std::string> CustomOpsOnCpu(const Chain& chain);

}  // namespace opexpand::inline internal
