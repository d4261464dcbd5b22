#include "opexpand/rules/iteration.h"

#include "opexpand/ir/walk.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kAlwaysUnrolled = 3;

Values LoopUnlessShort(Value steps, const Values& initial, const StepBody& body) {
  if (steps.is_constant() && steps.number() >= 1 && steps.number() <= kAlwaysUnrolled) {
    return Unroll(steps, initial, body);
  }
  return InLoop(steps, initial, body);
}

}  // namespace

bool DrawsFromSeed(const Graph& body) {
  bool draws = false;
  ForEachNode(body, [&](const Graph&, const Node& node) {
    draws |= node.op.effect() == Effect::kRandom && node.op.attributes().Find("seed") != nullptr;
  });
  return draws;
}

Values InLoop(Value steps, const Values& initial, const StepBody& body) {
  return steps.emitter().Loop(steps, Value(), initial, body);
}

Values Unroll(Value steps, const Values& initial, const StepBody& body) {
  if (!steps.is_constant()) Decline("the number of steps is not fixed");
  const int64_t count = steps.ints()[0];
  if (count < 1 || count > kMostUnrolled) Decline("it has {} steps, and 1 to {} are unrolled", count, kMostUnrolled);
  return UnrollWhile(steps.emitter(), [count](int64_t step) { return step < count; }, initial, body);
}

Values UnrollWhile(Emitter& e, const std::function<bool(int64_t step)>& goes_on, const Values& initial,
                   const StepBody& body) {
  if (!goes_on(0)) Decline("it has no step");
  Values results = initial;
  std::vector<Values> stacks;
  for (int64_t i = 0; goes_on(i); ++i) {
    if (i == kMostUnrolled) Decline("it has more than the {} steps that are unrolled", kMostUnrolled);
    const Emitter::LoopStep step = body(e.Cast(i, DType::kInt64), results);
    results = step.carried;
    stacks.resize(step.scanned.size());
    for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(e.Unsqueeze(step.scanned[k], {0}));
  }
  for (const Values& stack : stacks) results.push_back(e.Concat(stack, 0));
  return results;
}

Rule& AddIteratingRules(RuleRegistry& rules, std::string_view op, IteratingRule rule, bool compute_in_float32,
                        std::source_location where) {
  const auto add = [&](std::string_view name, Iterate iterate) -> Rule& {
    Rule& added = rules.Add(op, name, [=](Emitter& e, const Op& node) { return rule(e, node, iterate); }, where);
    return compute_in_float32 ? added.ComputeInFloat32() : added;
  };
  Rule& first = add("loop", LoopUnlessShort);
  add("unrolled", Unroll);
  return first;
}

}  // namespace opexpand::inline internal
