// The constant folder: computes a node ahead of a run. Its callers decide only what is worth the bytes.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/expander/context.h"

namespace opexpand::inline internal {

// The wanted results, if inference has settled them all. With `empty_too`, one without elements counts as settled.
std::optional<std::vector<Tensor>> InferredResults(const Call& call, const std::vector<bool>& wanted,
                                                   bool empty_too = false);

// The results of an inferred, pure call: those that inference has settled, a view of a constant that is only reshaped,
// or else what `evaluate` makes of constant inputs, if that takes at most `most_bytes`. Otherwise nullopt.
std::optional<std::vector<Tensor>> FoldCall(const Call& call, const Evaluator& evaluate,
                                            int64_t most_bytes = Dim::kUnbounded);

}  // namespace opexpand::inline internal
