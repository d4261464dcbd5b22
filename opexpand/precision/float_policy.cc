#include "opexpand/precision/float_policy.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/analysis/sources.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

constexpr int64_t kSmallTable = 1024;

// Why a value needs the wide type, from the weakest reason to the strongest.
enum class Need : uint8_t { kNone, kDigits, kMayOverflow, kCount, kOverflows };

struct Fact {
  Need need = Need::kNone;
  std::string_view why;
  bool is_flag = false;  // It may be a mask's zeros and ones.
};

class Planner {
 public:
  Planner(const Graph& graph, const GraphFacts<Sources>& sources, const TypeMap& types, const ObservedRanges& observed)
      : graph_(graph),
        sources_(sources),
        types_(types),
        observed_(observed),
        facts_(graph.value_count()),
        readers_(Readers(graph)),
        precise_(graph.value_count()) {
    plan_.why_kept.resize(graph.node_count());
    plan_.saturates.resize(graph.node_count());
    plan_.stays.resize(graph.value_count());
  }

  // For a subgraph, `outer` has the facts of its captures, and `carried` holds for its inputs. `precise_outputs` is why
  // its results are needed in full, if they are.
  PrecisionPlan Run(const std::vector<Fact>* outer = nullptr, Fact carried = {},
                    std::string_view precise_outputs = {}) {
    for (size_t i = 0; outer != nullptr && i < graph_.captures.size(); ++i) facts_[graph_.captures[i]] = (*outer)[i];
    for (const GraphInput& input : graph_.inputs) {
      facts_[input.value] = outer != nullptr ? carried : Fact{.is_flag = true};
    }
    for (const GraphOutput& output : graph_.outputs) precise_[output.value] = precise_outputs;
    for (const Node& node : graph_.nodes()) TraceFlags(node);
    for (NodeId id = graph_.node_count(); id-- > 0;) DemandPrecision(graph_.node(id));
    for (const GraphInput& input : graph_.inputs) {
      if (outer == nullptr) PlanInput(input);
    }
    for (NodeId id = 0; id < graph_.node_count(); ++id) PlanNode(id);
    for (NodeId id = 0; id < graph_.node_count(); ++id) CloseGap(id);
    for (const GraphOutput& output : graph_.outputs) {
      const Fit fit = FitAt(output.value);
      if (outer == nullptr && (facts_[output.value].need >= Need::kCount || !fit.fits())) {
        plan_.stays[output.value] = true;
      }
    }
    return std::move(plan_);
  }

  Fact WidestOutput() const {
    Fact widest;
    for (const GraphOutput& output : graph_.outputs) {
      if (facts_[output.value].need > widest.need) widest = facts_[output.value];
    }
    return widest;
  }

 private:
  DType TypeOf(ValueId value) const { return value == kNoValue ? DType::kUnknown : graph_.value(value).abstract.dtype; }
  DType NarrowOf(ValueId value) const { return Mapped(TypeOf(value), types_); }
  bool Narrows(ValueId value) const {
    return IsFloat(TypeOf(value)) && IsFloat(NarrowOf(value)) && NarrowOf(value) != TypeOf(value) &&
           BitWidth(NarrowOf(value)) <= BitWidth(TypeOf(value));
  }
  bool IsFromData(ValueId value) const { return (sources_[value] & ~kFromSizes) != 0; }
  bool IsOutput(ValueId value) const { return std::ranges::count(readers_[value], kNoNode) > 0; }
  bool ToHalf(ValueId value) const { return Narrows(value) && IsHalf(NarrowOf(value)); }
  const Tensor& ConstantAt(ValueId value) const { return graph_.value(value).abstract.constant; }
  Fit FitAt(ValueId value) const {
    return Narrows(value) && ConstantAt(value) ? FitOf(ConstantAt(value), NarrowOf(value)) : Fit();
  }
  bool HasWeights(const Node& node) const {
    return std::ranges::any_of(node.Operands(), [&](ValueId input) {
      return ConstantAt(input) && ConstantAt(input).element_count() > kSmallTable;
    });
  }
  static bool HandsOn(const Operation& op) { return op.Is(kMovesData) || op.Is(kCasts) || op.Is(kSelects); }

  void TraceFlags(const Node& node) {
    const ValueIds operands = node.Operands();
    const auto is_flag = [&](ValueId operand) {
      return facts_[operand].is_flag || !IsFromData(operand) || !IsFloat(TypeOf(operand));
    };
    const bool keeps_flags = HandsOn(node.op) || node.op.Is(kAdds) || node.op.Is(kMultiplies);
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) facts_[output].is_flag = keeps_flags && std::ranges::all_of(operands, is_flag);
    }
  }

  // Backwards from what a rounding would spoil: all of a computation on sizes, and the last steps of one on data.
  void DemandPrecision(const Node& node) {
    const Call call = graph_.CallOf(node);
    std::string_view inherited;
    for (const ValueId output : node.outputs) {
      if (output == kNoValue || precise_[output].empty()) continue;
      const bool scales =
          HandsOn(node.op) || node.op.Is(kMultiplies) || node.op.Is(kDivides) || node.op.Is(kRoundsToWhole);
      if (IsFromData(output) && precise_[output] != kDecidesSize && (!scales || HasWeights(node))) continue;
      if (!HasWeights(node) || !IsFromData(output)) inherited = precise_[output];
    }
    const bool gives_integers =
        node.op.Is(kCasts) && IsInteger(TypeOf(node.outputs[0])) && BitWidth(TypeOf(node.outputs[0])) > 8;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!ToHalf(input) || precise_[input] == kDecidesSize) continue;
      const bool is_parameter = i >= DataInputCount(call) && !node.op.Is(kQuantizes) && !node.op.Is(kDequantizes) &&
                                node.op.signature().standard && ReplacedType(call, true, i, types_) == TypeOf(input) &&
                                !KeepsItsTypes(call, types_);
      const bool gives_shape = std::ranges::count(node.op.traits().shape_inputs, i) > 0 && !node.op.Is(kDiscontinuous);
      if ((is_parameter && !node.op.Is(kDiscontinuous)) || gives_shape) {
        precise_[input] = kDecidesSize;
      } else if (gives_integers || (node.op.Is(kDiscontinuous) && !IsFromData(input) && !ConstantAt(input))) {
        precise_[input] = "it leads to an integer";
      } else if (node.op.Is(kPeriodic)) {
        precise_[input] = "it leads to an angle";
      } else if (!inherited.empty()) {
        precise_[input] = inherited;
      }
    }
    for (const ValueId output : node.outputs) {
      // Its producer is converted, so it is rounded anyway.
      if (output != kNoValue && inherited.empty() && IsFromData(output) && !node.op.Is(kCasts)) {
        precise_[output] = {};
      }
    }
  }

  // Whether a huge element of the value can only hide something, or be handed to the caller as it is.
  bool IsMask(ValueId value, bool multiplied, int depth = 0) const {
    constexpr int kFurthest = 24;
    if (depth > kFurthest || (IsOutput(value) && multiplied)) return false;
    return std::ranges::all_of(readers_[value], [&](NodeId reader) {
      return reader == kNoNode || Masks(graph_.node(reader), value, multiplied, depth);
    });
  }

  bool Masks(const Node& node, ValueId value, bool multiplied, int depth) const {
    const Operation& op = node.op;
    const bool compares = op.Is(kSelects) && !node.outputs.empty() && !IsFloat(TypeOf(node.outputs[0]));
    if (op.Is(kFlattensOut) || compares || op.HasSubgraphs()) return true;
    const auto is_flag = [&](ValueId other) { return other == value || (facts_[other].is_flag && !ConstantAt(other)); };
    const bool gates = op.Is(kMultiplies) && std::ranges::all_of(node.inputs, is_flag);
    if (!gates && !HandsOn(op) && !op.Is(kAdds)) return false;
    // A limit that nothing reaches leaves no trace.
    if (IsLimit(graph_.CallOf(node)) && ConstantAt(value) && FitAt(value).least_excess >= kNearFloat32Limit)
      return true;
    const auto goes_on = [&](ValueId output) {
      return output == kNoValue || IsMask(output, !op.Is(kAdds) && (multiplied || gates), depth + 1);
    };
    return std::ranges::all_of(node.outputs, goes_on);
  }

  std::optional<double> Observed(ValueId value) const {
    const auto found = observed_.find(graph_.value(value).name);
    return found == observed_.end() || !Narrows(value) ? std::nullopt : std::optional(found->second);
  }

  Fact FromSamples(ValueId value) const {
    const double seen = Observed(value).value_or(1);
    if (!Narrows(value)) return {};
    if (seen > LargestValue(NarrowOf(value)) / 2) return {Need::kOverflows, "it is large on the samples"};
    return seen > 0 && seen < LeastNormal(NarrowOf(value)) ? Fact{Need::kDigits, "it is tiny on the samples"} : Fact{};
  }

  void PlanInput(const GraphInput& input) {
    Fact own = FromSamples(input.value);
    if (precise_[input.value] == kDecidesSize) own = {Need::kCount, kDecidesSize};
    if (Narrows(input.value) && input.default_value && !FitOf(input.default_value, NarrowOf(input.value)).fits()) {
      own = {Need::kOverflows, "a constant does not fit"};
    }
    Raise(input.value, own);
    plan_.stays[input.value] = own.need != Need::kNone;
  }

  void Raise(ValueId value, const Fact& to) {
    Fact& fact = facts_[value];
    if (to.need > fact.need) std::tie(fact.need, fact.why) = std::pair(to.need, to.why);
  }

  // What the node's constants ask for. Marks those that saturate.
  Fact FromConstants(NodeId id, bool& makes_mask) {
    const Node& node = graph_.node(id);
    Fact worst;
    const auto judge = [&](const Tensor& constant, ValueId typed_like, const std::function<bool()>& is_mask) {
      const Fit fit = FitOf(constant, NarrowOf(typed_like));
      const bool is_large =
          fit.largest_excess > 0 || (constant.element_count() == 1 && constant.DoubleAt(0) <= -kLeastMaskFill);
      // Below this, a constant that overflows is more likely a scale or a count.
      const bool means_infinity = fit.largest_excess == 0 || fit.least_excess >= kBeyondData;
      if (is_large && means_infinity && !fit.vanishes && is_mask()) {
        plan_.saturates[id] = makes_mask = true;
      } else if (fit.largest_excess > 0) {
        const bool carries =
            HandsOn(node.op) || node.op.Is(kAdds) || node.op.Is(kMultiplies) || !IsFloat(TypeOf(node.inputs[0]));
        worst = {carries ? Need::kOverflows : std::max(worst.need, Need::kDigits), "a constant is too large"};
      } else if (worst.need == Need::kNone && (fit.vanishes || fit.is_whole)) {
        worst = fit.vanishes ? Fact{Need::kDigits, "a constant is too small"}
                             : Fact{Need::kCount, "a table holds large whole numbers"};
      }
    };
    for (const ValueId input : node.inputs) {
      if (Narrows(input) && ConstantAt(input)) {
        judge(ConstantAt(input), input, [&] { return Masks(node, input, false, 0); });
      }
    }
    const Attribute* fill = node.inputs.empty() ? nullptr : node.op.attributes().Find("value");
    if (fill != nullptr && fill->As<Tensor>() != nullptr && Narrows(node.outputs[0])) {
      judge(*fill->As<Tensor>(), node.outputs[0], [&] { return IsMask(node.outputs[0], false); });
    }
    return worst;
  }

  // What the op needs whatever its inputs are.
  Fact FromOp(const Node& node) const {
    const Operation& op = node.op;
    const ValueId result = node.outputs.empty() ? kNoValue : node.outputs[0];
    if (!ToHalf(result)) return {};
    if (op.Is(kCasts) && IsInteger(TypeOf(node.inputs[0])) && BitWidth(TypeOf(node.inputs[0])) > 8) {
      return {Need::kCount, "it computes with integers"};
    }
    if (op.Is(kAccumulates)) return {Need::kDigits, "it follows from a sum"};
    if (NarrowOf(result) != DType::kFloat16) return {};
    const bool is_square = op.Is(kMultiplies) && node.inputs[0] == node.inputs[1];
    if (is_square || op.Is(kGrowsFast)) return {Need::kMayOverflow, "a power may overflow"};
    const Attribute* epsilon = op.signature().FindAttribute("stash_type") == nullptr ? op.Find("epsilon") : nullptr;
    const float* number = epsilon != nullptr ? epsilon->As<float>() : nullptr;
    return number != nullptr && *number > 0 && *number < 0x1p-18 ? Fact{Need::kDigits, "its epsilon is too small"}
                                                                 : Fact{};
  }

  // What a result inherits from the widest input.
  Need Inherited(const Node& node, const Fact& widest, bool all_are_wide) const {
    const Operation& op = node.op;
    if (op.Is(kBounded)) return Need::kNone;
    if (op.Is(kDivides) && facts_[node.inputs[1]].need != Need::kNone && IsFromData(node.inputs[1])) {
      return Need::kNone;
    }
    if (widest.need == Need::kOverflows) return widest.need;
    if (HasWeights(node) && !op.Is(kElementwise) && !HandsOn(op)) return Need::kNone;
    return all_are_wide || HandsOn(op) || (widest.need == Need::kMayOverflow && op.Is(kAdds)) ? widest.need
                                                                                              : Need::kNone;
  }

  void PlanSubgraphs(NodeId id, Fact& own) {
    const Node& node = graph_.node(id);
    std::vector<Fact> captured;
    for (const ValueId capture : node.captures) captured.push_back(facts_[capture]);
    std::string_view precise;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue && !precise_[output].empty()) precise = precise_[output];
    }
    // A second round carries what the body finds into its next iteration.
    for (int round = 0; round < 2; ++round) {
      const Need before = own.need;
      for (const auto& [name, attribute] : node.op.attributes()) {
        if (attribute.kind() != AttributeKind::kGraph) continue;
        const ObservedRanges none;
        Planner body(node.op.GraphAttr(name), sources_.bodies.at({id, name}), types_, none);
        plan_.subgraphs[{id, name}] = body.Run(&captured, {own.need, own.why}, precise);
        if (const Fact widest = body.WidestOutput(); widest.need > own.need && widest.need >= Need::kMayOverflow) {
          own = widest;
        }
      }
      if (own.need == before || node.inputs.size() < 2) break;
    }
  }

  void PlanNode(NodeId id) {
    const Node& node = graph_.node(id);
    const auto narrows = [&](ValueId value) { return Narrows(value); };
    if (node.op.Is(kReadsOnlyShape) || (node.inputs.empty() && node.op.effect() == Effect::kPure)) return;
    Fact widest;
    bool all_are_wide = true;
    for (const ValueId input : node.inputs) {
      if (!Narrows(input) || ConstantAt(input)) continue;
      all_are_wide &= facts_[input].need != Need::kNone;
      if (facts_[input].need > widest.need) widest = facts_[input];
    }
    bool makes_mask = false;
    Fact own = FromConstants(id, makes_mask);
    if (const Fact of_op = FromOp(node); of_op.need > own.need) own = of_op;
    if (node.op.HasSubgraphs()) {
      if (widest.need > own.need) own = widest;
      PlanSubgraphs(id, own);
    }
    if (std::ranges::none_of(node.inputs, narrows) && std::ranges::none_of(node.outputs, narrows)) return;
    // Integers that become a mask are zeros and ones.
    if (makes_mask && widest.need == Need::kCount) widest = {};
    std::string_view why = own.need != Need::kNone ? own.why : widest.why;
    const Call call = graph_.CallOf(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (!Narrows(output)) continue;
      const bool seen_to_fit = Observed(output) && widest.need == Need::kOverflows;
      if (!seen_to_fit) Raise(output, {Inherited(node, widest, all_are_wide), widest.why});
      if (!node.op.Is(kBounded) && (!HasWeights(node) || node.op.Is(kElementwise) || HandsOn(node.op))) {
        Raise(output, own);
      }
      if (!precise_[output].empty() && !makes_mask) {
        Raise(output, {IsFromData(output) ? Need::kDigits : Need::kCount, precise_[output]});
      }
      if (Observed(output) && !IsMask(output, false)) Raise(output, FromSamples(output));
      if (why.empty()) why = facts_[output].why;
      if (ReplacedType(call, false, i, types_) == TypeOf(output) && node.op.Is(kRoundsToGrid)) {
        Raise(output, {Need::kDigits, "it scales quantised sums"});
      }
    }
    plan_.why_kept[id] = why;
  }

  // One node between kept ones is not worth two Casts.
  void CloseGap(NodeId id) {
    const Node& node = graph_.node(id);
    const auto is_kept = [&](NodeId other) { return other != kNoNode && !plan_.why_kept[other].empty(); };
    if (is_kept(id) || plan_.saturates[id] || node.op.HasSubgraphs() || HasWeights(node)) return;
    bool has_input = false;
    for (const ValueId input : node.inputs) {
      if (!Narrows(input) || ConstantAt(input)) continue;
      if (!is_kept(graph_.value(input).producer)) return;
      has_input = true;
    }
    bool has_output = false;
    for (const ValueId output : node.outputs) {
      if (!Narrows(output)) continue;
      if (!std::ranges::all_of(readers_[output], is_kept)) return;
      has_output = true;
    }
    if (has_input && has_output) plan_.why_kept[id] = "it lies between nodes that are kept";
  }

  static constexpr std::string_view kDecidesSize = "it decides a size or a position";

  const Graph& graph_;
  const GraphFacts<Sources>& sources_;
  const TypeMap& types_;
  const ObservedRanges& observed_;
  std::vector<Fact> facts_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::string_view> precise_;  // By value: why its readers need all its digits.
  PrecisionPlan plan_;
};

}  // namespace

PrecisionPlan PlanPrecision(const Graph& graph, const TypeMap& types, const ObservedRanges& observed) {
  return Planner(graph, TraceSources(graph), types, observed).Run();
}

}  // namespace opexpand::inline internal
