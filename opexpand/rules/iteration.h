// Lets one body serve as two rules: with a Loop, and unrolled for targets that have none.
#pragma once

#include <functional>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

inline constexpr int64_t kMostUnrolled = 2048;

using StepBody = std::function<Emitter::LoopStep(Value step, const Values& carried)>;
// As Emitter::Loop, for a number of steps and without a condition.
using Iterate = Values (*)(Value steps, const Values& initial, const StepBody& body);
using IteratingRule = Values (*)(Emitter& e, const Op& op, Iterate iterate);

// Adds the rules "loop" and "unrolled", and returns the first. A few constant steps are unrolled by both.
Rule& AddIteratingRules(RuleRegistry& rules, std::string_view op, IteratingRule rule, bool compute_in_float32,
                        std::source_location where = std::source_location::current());

// Whether a node has a seed. It goes on through its sequence from step to step, whereas each copy would start anew.
bool DrawsFromSeed(const Graph& body);

// An Iterate that is always a Loop.
Values InLoop(Value steps, const Values& initial, const StepBody& body);
// An Iterate that repeats the body. It declines unless the steps are a constant from 1 to 2,048.
Values Unroll(Value steps, const Values& initial, const StepBody& body);
// The same, for a count that shows only as the steps are emitted.
Values UnrollWhile(Emitter& e, const std::function<bool(int64_t step)>& goes_on, const Values& initial,
                   const StepBody& body);

}  // namespace opexpand::inline internal
