#include "opexpand/precision/float_policy.h"

#include <algorithm>

#include "opexpand/ir/readers.h"
#include "opexpand/ops/scaling.h"
#include "opexpand/precision/hazards.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;
using enum Hazard::Risk;

class Planner {
 public:
  Planner(const Graph& graph, const GraphFacts<Hazard>& hazards, const GraphFacts<Fill>& fills,
          const GraphFacts<Role>& roles, const TypeMap& types)
      : graph_(graph), hazards_(hazards), fills_(fills), roles_(roles), types_(types), readers_(Readers(graph)) {
    plan_.why_kept.resize(graph.node_count());
    plan_.saturates.resize(graph.node_count());
    plan_.stays.resize(graph.value_count());
    for (const Role& role : roles.values) plan_.unrounded.push_back(role.needs_digits());
  }

  PrecisionPlan Run(bool is_main) && {
    for (NodeId id = 0; id < graph_.node_count(); ++id) PlanNode(id);
    for (NodeId id = 0; id < graph_.node_count(); ++id) CloseGap(id);
    if (!is_main) return std::move(plan_);
    for (const GraphInput& input : graph_.inputs) plan_.stays[input.value] = hazards_[input.value].is_wide();
    for (const GraphOutput& output : graph_.outputs) {
      const Tensor& constant = graph_.value(output.value).abstract.constant;
      if (hazards_[output.value].risk >= kAllDigits ||
          (constant && IsNarrowed(output.value) && !FitOf(constant, NarrowOf(output.value)).fits())) {
        plan_.stays[output.value] = true;
      }
    }
    return std::move(plan_);
  }

 private:
  bool IsNarrowed(ValueId id) const { return id != kNoValue && Narrows(graph_.value(id).abstract.dtype, types_); }
  DType NarrowOf(ValueId id) const { return Mapped(graph_.value(id).abstract.dtype, types_); }

  // Runtimes add it in the type of the data, unless the op has a type for its statistics.
  bool HasTinyEpsilon(const Node& node) const {
    const Attribute* epsilon =
        node.op.signature().FindAttribute("stash_type") == nullptr ? node.op.Find("epsilon") : nullptr;
    const float* number = epsilon != nullptr ? epsilon->As<float>() : nullptr;
    return number != nullptr && *number > 0 && *number < 0x1p-18 && IsNarrowed(node.outputs[0]) &&
           NarrowOf(node.outputs[0]) == DType::kFloat16;
  }

  void PlanNode(NodeId id) {
    const Node& node = graph_.node(id);
    if (node.op.Is(kReadsOnlyShape) || node.op.Is(kHoldsConstant)) return;
    const Call call = graph_.CallOf(node);
    const Hazard* worst = nullptr;
    const auto consider = [&](const Hazard& hazard) {
      if (hazard.is_wide() && (worst == nullptr || hazard.risk > worst->risk)) worst = &hazard;
    };
    for (const ValueId input : Present(node.inputs)) {
      // That another reader needs its digits is nothing to this one.
      const bool is_for_others =
          hazards_[input].risk == kDigits && roles_[input].needs_digits() && !UsesDigits(node, call);
      if (!MakesMask(node, fills_) && !is_for_others) consider(hazards_[input]);
    }
    for (const ValueId output : Present(node.outputs)) {
      // The result of a heavy op is rounded anyway, by its weights.
      const bool is_delicate = roles_[output].kind == Role::Kind::kDelicate;
      if (hazards_[output].risk != kDigits || !IsHeavy(call) || is_delicate) consider(hazards_[output]);
    }
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      const std::pair place(id, name);
      const Graph& body = node.op.GraphAttr(name);
      const GraphFacts<Hazard>& inner = hazards_.bodies.at(place);
      for (const GraphInput& input : body.inputs) consider(inner[input.value]);
      for (const GraphOutput& output : body.outputs) consider(inner[output.value]);
      plan_.subgraphs[place] =
          Planner(body, inner, fills_.bodies.at(place), roles_.bodies.at(place), types_).Run(false);
    }
    plan_.why_kept[id] = worst != nullptr ? worst->why : HasTinyEpsilon(node) ? "its epsilon is too small" : "";

    const auto is_fill = [&](ValueId value) { return value != kNoValue && fills_[value].is_harmless(); };
    plan_.saturates[id] = std::ranges::any_of(node.inputs, is_fill) || (node.op.Is(kFills) && is_fill(node.outputs[0]));
  }

  static bool UsesDigits(const Node& node, const Call& call) {
    return !IsHeavy(call) || !node.op.traits().coordinate_inputs.empty();
  }

  // One node between kept ones is not worth two Casts.
  void CloseGap(NodeId id) {
    const Node& node = graph_.node(id);
    const auto is_kept = [&](NodeId other) { return other != kNoNode && !plan_.why_kept[other].empty(); };
    if (is_kept(id) || plan_.saturates[id] || node.op.HasSubgraphs() || IsHeavy(graph_.CallOf(node))) return;
    bool has_input = false;
    for (const ValueId input : node.inputs) {
      if (!IsNarrowed(input) || graph_.value(input).abstract.constant) continue;
      if (!is_kept(graph_.value(input).producer)) return;
      has_input = true;
    }
    bool has_output = false;
    for (const ValueId output : node.outputs) {
      if (!IsNarrowed(output)) continue;
      if (!std::ranges::all_of(readers_[output], is_kept)) return;
      has_output = true;
    }
    if (has_input && has_output) plan_.why_kept[id] = "it lies between nodes that are kept";
  }

  const Graph& graph_;
  const GraphFacts<Hazard>& hazards_;
  const GraphFacts<Fill>& fills_;
  const GraphFacts<Role>& roles_;
  const TypeMap& types_;
  std::vector<std::vector<NodeId>> readers_;
  PrecisionPlan plan_;
};

}  // namespace

PrecisionPlan PlanPrecision(const Evidence& evidence, const TypeMap& types) {
  const GraphFacts<Hazard> hazards = TraceHazards(evidence, types);
  return Planner(evidence.graph, hazards, evidence.fills, evidence.roles, types).Run(true);
}

}  // namespace opexpand::inline internal
