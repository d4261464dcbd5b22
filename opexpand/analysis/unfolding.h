// Lets an analysis look into a composite op, so that one with a rule needs to declare nothing more.
#pragma once

#include <functional>
#include <memory>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// What a rule makes of the call: a graph with an input for each operand that is present, and an output for each result.
// Null if no rule applies.
using Unfold = std::function<std::shared_ptr<const Graph>(const Call& call)>;

// For the analysis of what `unfold` has given. Rules may lead back to their own op, so it soon gives nothing.
struct Unfolding {
  Unfold unfold;
  int depth = 0;

  std::shared_ptr<const Graph> operator()(const Call& call) const {
    constexpr int kDeepest = 4;
    return unfold && depth < kDeepest && !call.op.HasSubgraphs() ? unfold(call) : nullptr;
  }
  Unfolding Within() const { return {unfold, depth + 1}; }
};

inline ValueIds Present(ValueIds values) {
  std::erase(values, kNoValue);
  return values;
}

}  // namespace opexpand::inline internal
