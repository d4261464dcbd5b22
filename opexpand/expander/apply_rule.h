// Runs one rule on one call, giving a patch: a small graph of its own that computes the call's outputs.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// The patch has an input for each input that is present and then each capture, and an output for each wanted one.
// Throws if the rule declines, throws, or returns too few or too many values.
Graph BuildPatch(const Rule& rule, const Call& call, const std::vector<bool>& wanted, const OpRegistry& ops,
                 const ExpanderInfer& infer);

// Throws unless the patch gives what the inferred call does, in dtype and shape.
void CheckResults(const Graph& patch, const Call& call, const std::vector<bool>& wanted);

// Infers a call by expanding it with the first rule that does not decline. A fallback for CppInfer.
std::optional<Abstracts> InferThroughRules(const Call& call, const RuleRegistry& rules, const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
