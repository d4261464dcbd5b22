// If and Loop without subgraphs, for the backends that run only a straight line.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ir/limits.h"
#include "opexpand/ops/queries.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// What one node may become, with its repeated inner expansions.
constexpr int64_t kMostUnrolledNodes = 3 * limits::kNodesPerExpansion;

// A branch that is not taken runs too, and the condition may be just what guards it. So it must be one that can't fail.
Values RunHarmlessly(Emitter& e, const Graph& branch, const Values& captures) {
  Graph traced = branch;
  traced.outputs.clear();
  for (const Node& node : branch.nodes()) {
    if (node.op.effect() != Effect::kPure || node.op.HasSubgraphs()) Decline("a branch has a {}", node.op.name());
    for (const ValueId operand : node.Operands()) traced.AddOutput(operand);
  }
  const Values operands = e.Inline(traced, {}, captures);
  auto operand = operands.begin();
  for (const Node& node : branch.nodes()) {
    for (size_t i = 0; i < node.Operands().size(); ++i, ++operand) {
      if (!operand->shape().is_static()) Decline("a branch has a {} whose shapes are not fixed", node.op.name());
      // Integers that are computed may be indices, sizes or divisors.
      const bool is_safe = IsFloat(operand->dtype()) || operand->is_constant() || operand->dtype() == DType::kBool ||
                           MayBeAnyInteger(node.op, i);
      if (!is_safe) Decline("a branch has a {} that may fail on its data", node.op.name());
    }
  }
  return e.Inline(branch, {}, captures);
}

Values IfBySelecting(Emitter& e, const Op& op) {
  const Values yes = RunHarmlessly(e, op.GraphAttr("then_branch"), op.Captures());
  const Values no = RunHarmlessly(e, op.GraphAttr("else_branch"), op.Captures());
  if (yes.size() != no.size()) ThrowInvalid("its branches have {} and {} outputs", yes.size(), no.size());
  Values results;
  for (size_t i = 0; i < yes.size(); ++i) {
    if (!ProvablyEqual(yes[i].shape(), no[i].shape())) {
      Decline("its branches give the shapes {} and {}", yes[i].shape(), no[i].shape());
    }
    results.push_back(Select(AsScalar(op.Input(0), DType::kBool), yes[i], no[i]));
  }
  return results;
}

bool ComputesCondition(const Graph& body) {
  const NodeId producer = body.outputs.empty() ? kNoNode : body.value(body.outputs[0].value).producer;
  return producer != kNoNode && !IsTrivial(body.node(producer).op.signature());
}

// The least number of nodes that a body comes to, once the counted Loops within it are unrolled too.
double UnrolledNodeCount(const Graph& body, const std::vector<const Abstract*>& captures) {
  const auto abstract_of = [&](ValueId value) {
    const size_t index = std::ranges::find(body.captures, value) - body.captures.begin();
    return index < std::min(body.captures.size(), captures.size()) ? captures[index] : &body.value(value).abstract;
  };
  double count = 0;
  for (const Node& node : body.nodes()) {
    const bool is_counted = node.op.Is(OpTrait::kLoops) && !node.inputs.empty() && node.inputs[0] != kNoValue &&
                            !ComputesCondition(node.op.GraphAttr("body"));
    const Ints steps = is_counted ? abstract_of(node.inputs[0])->ints().value_or(Ints()) : Ints();
    if (steps.size() != 1 || steps[0] < 1 || steps[0] > kMostUnrolled) {
      count += IsTrivial(node.op.signature()) ? 0 : 1;
      continue;
    }
    std::vector<const Abstract*> inner;
    std::ranges::transform(node.captures, std::back_inserter(inner), abstract_of);
    count += static_cast<double>(steps[0]) * UnrolledNodeCount(node.op.GraphAttr("body"), inner);
  }
  return count;
}

Values LoopByUnrolling(Emitter& e, const Op& op) {
  if (op.Has(0) && !op.Input(0).is_constant()) Decline("the number of steps is not fixed");
  const int64_t limit = op.Has(0) ? AsScalar(op.Input(0)).ints()[0] : Dim::kUnbounded;
  const Graph& body = op.GraphAttr("body");
  const Values initial(op.Inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(op.Inputs())), op.Inputs().end());
  Value goes_on = op.Has(1) ? op.Input(1) : e.Cast(true, DType::kBool);
  if (limit > kMostUnrolled && !ComputesCondition(body)) {
    Decline("it may have more than the {} steps that are unrolled", kMostUnrolled);
  }
  std::vector<const Abstract*> captures;
  for (const Value capture : op.Captures()) captures.push_back(&capture.abstract());
  // The legaliser would find that out only after most of the work.
  if (!ComputesCondition(body) && static_cast<double>(limit) * UnrolledNodeCount(body, captures) > kMostUnrolledNodes) {
    Decline("it would unroll to more than {} nodes", kMostUnrolledNodes);
  }
  if (limit > 1 && DrawsFromSeed(body)) Decline("each step would draw the same numbers from its seed");
  const auto has_step = [&](int64_t step) {
    if (step < limit && !goes_on.is_constant()) Decline("it may stop before its trip count");
    return step < limit && goes_on.number() != 0;
  };
  return UnrollWhile(e, has_step, initial, [&](Value step, const Values& carried) -> Emitter::LoopStep {
    Values inputs = {step, goes_on};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Values outputs = e.Inline(body, inputs, op.Captures());
    if (outputs.size() <= carried.size()) ThrowInvalid("its body has {} outputs", outputs.size());
    // As in ONNX Runtime, and as exporters mean it, this counts even without a condition among the inputs.
    goes_on = outputs[0];
    const auto scanned = outputs.begin() + 1 + std::ssize(carried);
    return {Values(outputs.begin() + 1, scanned), Values(scanned, outputs.end())};
  });
}

}  // namespace

void AddControlFlowRules(RuleRegistry& rules) {
  rules.Add("If", "select", IfBySelecting).Sample(R"((bool c, float[2,3] x) => (y) { y = If(c) <
      then_branch = yes () => (float[2,3] a) { a = Exp(x) }, else_branch = no () => (float[2,3] b) { b = Neg(x) }> })");
  rules.Add("Loop", "unrolled", LoopByUnrolling)
      .Sample(R"((float[3] x) => (y, all) <int64 count = {3}, bool yes = {1}> {
      y, all = Loop(count, yes, x) <body = step (int64 i, bool go, float[3] h) => (bool on, float[3] next, float[3] seen) {
        on = Identity(go)
        f = Cast<to = 1>(i)
        next = Add(h, f)
        seen = Mul(next, x)
      }> })");
}

}  // namespace opexpand::inline internal
