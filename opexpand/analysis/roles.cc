#include "opexpand/analysis/roles.h"

#include <algorithm>
#include <array>

#include "opexpand/ops/queries.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;
using enum Role::Kind;

bool Lists(const std::vector<size_t>& inputs, size_t input) { return std::ranges::count(inputs, input) > 0; }

// What the op itself makes of an input.
Role OwnRole(const Call& call, size_t input) {
  const Operation& op = call.op;
  for (const auto& [indices, table] : op.traits().lookups) {
    if (indices != input || !call.Has(table)) continue;
    const Shape& shape = call.Input(table).shape;
    const Dim rows = shape.has_rank() && shape.rank() > 0 ? shape[op.IntOr("axis", 0)] : Dim();
    return {kIndex, rows.min()};
  }
  if (Lists(op.traits().shape_inputs, input) && !op.Is(kDiscontinuous)) return {kSize};
  if (!IsFloat(call.Input(input).dtype)) return {};
  if (Lists(op.traits().coordinate_inputs, input)) return {kCoordinate};
  if (op.Is(kCasts) && IsInteger(call.Output(0).dtype) && BitWidth(call.Output(0).dtype) > 8) return {kIndex};
  if (op.Is(kPeriodic)) return {kAngle};
  return {op.Is(kDiscontinuous) && !op.Is(kRoundsToGrid) ? kCompared : kData};
}

Role InheritedRole(const Call& call, size_t input, Role of_results) {
  const Operation& op = call.op;
  const bool is_same = (HandsOn(op) || op.Is(kRoundsToWhole)) && input < DataInputCount(call);
  if (!is_same) of_results.rows = 0;
  if (of_results.kind == kCompared) return is_same ? of_results : Role();
  // A decision passes on none of its operands' digits.
  const bool decides = op.Is(kDiscontinuous) && !op.Is(kRoundsToWhole) && !op.Is(kWrapsAround) &&
                       !(call.HasOutput(0) && IsFloat(call.Output(0).dtype));
  const bool is_condition = call.Input(input).dtype == DType::kBool;
  return decides || is_condition || IsHeavy(call) || DegreeOf(call) == 0 ? Role() : of_results;
}

struct RoleAnalysis {
  using Fact = Role;
  static constexpr bool kForwards = false;

  static Fact Start(const Graph& /*graph*/, ValueId /*id*/, bool /*in_body*/) { return {}; }
  static Fact Join(const Fact& a, const Fact& b, int /*round*/ = 0) {
    return {std::max(a.kind, b.kind), std::max(a.rows, b.rows)};
  }

  void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) const {
    if (node.op.Is(kReadsOnlyShape) || node.op.HasSubgraphs()) return;
    const Call call = graph.CallOf(node);
    Role of_results;
    for (const ValueId output : Present(node.outputs)) of_results = Join(of_results, facts[output]);
    const bool is_opaque = !node.op.signature().standard && !IsHeavy(call);
    const bool is_unfolded = is_opaque && StepThroughRule(call, node, facts);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!call.Has(i)) continue;
      Role& role = facts[node.inputs[i]];
      role = Join(Join(role, OwnRole(call, i)), is_unfolded ? Role() : InheritedRole(call, i, of_results));
    }
  }

  bool StepThroughRule(const Call& call, const Node& node, GraphFacts<Fact>& facts) const {
    const std::shared_ptr<const Graph> patch = unfolding(call);
    if (!patch) return false;
    std::map<ValueId, Role> seeds;
    auto output = patch->outputs.begin();
    for (const ValueId result : Present(node.outputs)) {
      Role& seed = seeds[(output++)->value];
      seed = Join(seed, facts[result]);
    }
    const GraphFacts<Role> inner = TraceRoles(*patch, unfolding.Within(), seeds);
    auto input = patch->inputs.begin();
    for (const ValueId operand : Present(node.inputs)) facts[operand] = Join(facts[operand], inner[(input++)->value]);
    return true;
  }

  const Unfolding& unfolding;
};

}  // namespace

std::string ToString(Role::Kind kind) {
  constexpr auto kNouns = std::to_array<const char*>(
      {"data", "a comparison", "an angle", "a step that magnifies roundings", "a coordinate", "an index", "a size"});
  return kNouns.at(static_cast<size_t>(kind));
}

GraphFacts<Role> TraceRoles(const Graph& graph, const Unfolding& unfolding, const std::map<ValueId, Role>& seeds) {
  return Dataflow(RoleAnalysis{unfolding}).Solve(graph, seeds);
}

}  // namespace opexpand::inline internal
