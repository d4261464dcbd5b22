#include "opexpand/precision/hazards.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/analysis/sources.h"
#include "opexpand/ir/file_storage.h"
#include "opexpand/ir/half.h"
#include "opexpand/ir/text.h"
#include "opexpand/ops/scaling.h"
#include "opexpand/precision/plan.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;
using enum Hazard::Risk;

constexpr int64_t kFewElements = 8;
constexpr int kCarriedByLoop = 1 << 30;

void Raise(Hazard& hazard, Hazard::Risk risk, std::string_view why) {
  if (risk <= hazard.risk) return;
  hazard.risk = risk;
  hazard.why = why;
}

double Rounded(double number, DType narrow) {
  const auto single = static_cast<float>(number);
  return narrow == DType::kFloat16    ? static_cast<float>(Float16(single))
         : narrow == DType::kBFloat16 ? static_cast<float>(BFloat16(single))
                                      : single;
}

bool IsExact(const Interval& bounds, DType narrow) { return bounds.whole && bounds.largest() <= LargestWhole(narrow); }

std::vector<double> FewNumbersOf(const Tensor& constant) {
  return constant && IsFloat(constant.dtype()) && constant.element_count() <= kFewElements ? constant.ToDoubles()
                                                                                           : std::vector<double>();
}

class HazardAnalysis {
 public:
  using Fact = Hazard;
  static constexpr bool kForwards = true;

  HazardAnalysis(const Evidence& evidence, const GraphFacts<Sources>& sources, const TypeMap& types)
      : evidence_(evidence),
        types_(types),
        intervals_(ByGraph(evidence.graph, evidence.intervals)),
        fills_(ByGraph(evidence.graph, evidence.fills)),
        roles_(ByGraph(evidence.graph, evidence.roles)),
        sources_(ByGraph(evidence.graph, sources)) {
    for (const auto& [graph, roles] : roles_) {
      for (ValueId id = 0; id < graph->value_count(); ++id) {
        if ((*roles)[id].kind != Role::Kind::kCompared) continue;
        for (const double number : FewNumbersOf(graph->value(id).abstract.constant)) {
          if (std::abs(number) < LargestValue(DType::kFloat16)) compared_.insert(number);
        }
      }
    }
  }

  Fact Start(const Graph& graph, ValueId id, bool in_body) const {
    const GraphValue& value = graph.value(id);
    Hazard hazard = {.reach = (*intervals_.at(&graph))[id]};
    if (!Narrows(value.abstract.dtype, types_)) return hazard;
    if (value.abstract.constant) {
      JudgeConstant(value.abstract.constant, graph, id, hazard);
    } else if (value.producer != kNoNode || in_body) {
      return {};
    } else {
      const auto input = std::ranges::find(graph.inputs, id, &GraphInput::value);
      if (input != graph.inputs.end() && input->default_value &&
          !FitOf(input->default_value, NarrowOf(graph, id)).fits()) {
        Raise(hazard, kOverflows, "a constant does not fit");
      }
      Finish(graph, id, hazard);
    }
    return hazard;
  }

  static Fact Join(const Fact& a, const Fact& b, int round) {
    Hazard joined = b.risk > a.risk ? b : a;
    joined.reach = JoinRounds(a.reach, b.reach, round);
    joined.additions = std::max(a.additions, b.additions);
    if (round >= 3 && b.additions > a.additions) {
      joined.additions = kCarriedByLoop;
      Raise(joined, kAllDigits, "a loop adds it up");
    }
    return joined;
  }

  void Step(const Graph& graph, const Node& node, GraphFacts<Fact>& facts) const {
    const Call call = graph.CallOf(node);
    Intervals reaches;
    for (const ValueId input : node.inputs) reaches.push_back(input == kNoValue ? Interval() : facts[input].reach);
    const Intervals results = IntervalsOf(call, reaches, evidence_.unfolding);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (output == kNoValue || !Narrows(call.Output(i).dtype, types_) || call.Output(i).constant) continue;
      Hazard hazard = node.op.HasSubgraphs() ? facts[output] : Hazard{.reach = results[i]};
      if (!node.op.HasSubgraphs()) {
        Inherit(graph, node, output, facts, hazard);
        Begin(graph, node, i, facts, hazard);
      }
      Finish(graph, output, hazard);
      // A node that is kept leaves its fills as they are.
      const auto is_wide = [&](ValueId input) { return facts[input].is_wide(); };
      const Fill& fill = (*fills_.at(&graph))[output];
      const bool is_kept = hazard.is_wide() ||
                           (std::ranges::any_of(Present(node.inputs), is_wide) && !MakesMask(node, *fills_.at(&graph)));
      if (is_kept && std::isfinite(fill.largest) && fill.largest > LargestValue(NarrowOf(graph, output))) {
        Raise(hazard, kOverflows, "a constant is too large");
      }
      facts[output] = std::move(hazard);
    }
  }

 private:
  DType NarrowOf(const Graph& graph, ValueId id) const { return Mapped(graph.value(id).abstract.dtype, types_); }

  std::optional<double> Seen(const Graph& graph, ValueId id) const {
    return &graph == &evidence_.graph ? evidence_.seen.LargestOf(id) : std::nullopt;
  }

  void JudgeConstant(const Tensor& constant, const Graph& graph, ValueId id, Hazard& hazard) const {
    const DType narrow = NarrowOf(graph, id);
    const Fit fit = FitOf(constant, narrow);
    ReleaseIfInFile(constant);
    const Fill& fill = (*fills_.at(&graph))[id];
    const bool adds_up = fill.size > 0 && fill.matters && std::isfinite(fill.largest) && narrow == DType::kFloat16;
    if (adds_up || (fit.largest_excess > 0 && !fill.is_harmless()))
      Raise(hazard, kOverflows, "a constant is too large");
    if (fit.is_whole) Raise(hazard, kAllDigits, "a table holds large whole numbers");
    if (fit.vanishes) Raise(hazard, kDigits, "a constant is too small");
    for (const double number : FewNumbersOf(constant)) {
      const double rounded = Rounded(number, narrow);
      if (std::isfinite(rounded) && std::abs(rounded - number) > std::abs(1 - std::abs(number)) / 16 &&
          constant.element_count() == 1) {
        Raise(hazard, kDigits, "a constant is too near to 1");
      }
      const auto merges = [&](double other) { return other != number && Rounded(other, narrow) == rounded; };
      if ((*roles_.at(&graph))[id].kind == Role::Kind::kCompared && std::ranges::any_of(compared_, merges)) {
        Raise(hazard, kDigits, "constants that are compared would become equal");
      }
    }
  }

  // Whether a stretch that may overflow is taken to be moderate again after the node.
  static bool Settles(const Call& call, const Node& node, const GraphFacts<Fact>& facts, const Hazard& result,
                      double limit) {
    const Operation& op = call.op;
    if (op.Is(kBounded) || result.reach.largest() <= 1.001 * limit) return true;
    const auto is_total = [&](ValueId input) { return facts[input].is_total && facts[input].is_wide(); };
    if (op.Is(kDivides)) return is_total(node.inputs[1]) && !call.Input(0).constant;
    if (op.Is(kMultiplies) && !IsSquare(call)) {
      return std::ranges::any_of(node.inputs, is_total) &&
             std::ranges::none_of(call.inputs, [](const Abstract* input) { return bool{input->constant}; });
    }
    return DegreeOf(call) == 0.5 && result.reach.largest() < std::pow(limit, 1.5);
  }

  void Inherit(const Graph& graph, const Node& node, ValueId output, const GraphFacts<Fact>& facts,
               Hazard& result) const {
    const Operation& op = node.op;
    const Call call = graph.CallOf(node);
    const DType narrow = NarrowOf(graph, output);
    const Fill& fill = (*fills_.at(&graph))[output];
    const std::optional<double> degree = DegreeOf(call);
    const bool is_seen_to_fit = Seen(graph, output) && fill.size == 0;
    const auto is_computed = [&](ValueId id) { return !graph.value(id).abstract.constant; };
    const bool has_one_operand = std::ranges::count_if(Present(node.inputs), is_computed) == 1;
    result.is_total = op.Is(kReduces) && !op.Is(kSelects);
    for (const ValueId input : Present(node.inputs)) {
      const Hazard& operand = facts[input];
      if (!Narrows(graph.value(input).abstract.dtype, types_)) continue;
      if (op.Is(kAdds) || HandsOn(op)) {
        result.additions =
            std::max(result.additions, std::min(operand.additions + (op.Is(kAdds) ? 1 : 0), kCarriedByLoop));
      }
      result.is_total |=
          operand.is_total && (has_one_operand || op.Is(kMovesData)) && !IsHeavy(call) && !op.Is(kBounded);
      const int heavy_ops = operand.heavy_ops + (IsHeavy(call) ? 1 : 0);
      bool goes_on = false;
      if (operand.risk == kOverflows) {
        goes_on = !is_seen_to_fit &&
                  (fill.size > 0 || !(Settles(call, node, facts, result, LargestValue(narrow)) || op.Is(kFlattensOut)));
      } else if (operand.risk == kMayOverflow) {
        goes_on = heavy_ops < 2 && !Settles(call, node, facts, result, LargestValue(narrow));
      } else if (operand.risk == kAllDigits) {
        goes_on =
            !IsExact(result.reach, narrow) && !MakesMask(node, *fills_.at(&graph)) &&
            (HandsOn(op) || result.reach.whole || result.additions == kCarriedByLoop || IsTiny(result.reach, narrow));
      } else if (operand.risk == kDigits) {
        const bool is_guarded = result.reach.least() > 0 && result.reach.least() < LeastNormal(narrow);
        goes_on = HandsOn(op) || degree == 0.5 || IsTiny(result.reach, narrow) ||
                  (!is_computed(input) && op.Is(kElementwise)) || (is_guarded && !op.Is(kBounded));
      }
      if (!goes_on) continue;
      result.heavy_ops = std::max(result.heavy_ops, heavy_ops);
      Raise(result, IsTiny(result.reach, narrow) ? kAllDigits : operand.risk, operand.why);
    }
  }

  static bool IsTiny(const Interval& bounds, DType narrow) {
    return bounds.largest() > 0 && bounds.largest() < 16 * LeastNormal(narrow);
  }

  // The risks that the node brings about.
  void Begin(const Graph& graph, const Node& node, size_t index, const GraphFacts<Fact>& facts, Hazard& result) const {
    const Operation& op = node.op;
    const Call call = graph.CallOf(node);
    const ValueId output = node.outputs[index];
    const DType narrow = NarrowOf(graph, output);
    if (const Tensor* filler = FillerOf(node)) JudgeConstant(*filler, graph, output, result);
    if (!IsHalf(narrow)) return;
    if (op.Is(kCasts) && IsInteger(call.Input(0).dtype) && !IsExact(result.reach, narrow)) {
      Raise(result, kAllDigits, "it computes with integers");
    }
    if (op.Is(kAccumulates) && result.reach.whole && !IsExact(result.reach, narrow))
      Raise(result, kAllDigits, "it counts");
    if (ReplacedType(call, false, index, types_) == call.Output(index).dtype && !op.Is(kBounded) &&
        !op.Is(kDequantizes)) {
      Raise(result, op.Is(kRoundsToGrid) ? kDigits : kAllDigits,
            op.Is(kRoundsToGrid) ? "it scales quantised sums" : "its op gives no other type");
    }

    const double limit = LargestValue(narrow);
    if (narrow != DType::kFloat16 || result.reach.largest() <= limit) return;
    const std::optional<double> degree = DegreeOf(call);
    if (degree > 1 || (op.Is(kGrowsFast) && !degree)) Raise(result, kMayOverflow, "a power may overflow");
    if (op.Is(kAccumulates) && result.reach.largest() > std::pow(limit, 1.5))
      Raise(result, kMayOverflow, "a long sum may overflow");
    // A divisor that is kept from 0 by an epsilon is expected to come near it.
    if (op.Is(kDivides) || degree.value_or(0) < 0) {
      const ValueId divisor = node.inputs[op.Is(kDivides) ? 1 : 0];
      const double least = facts[divisor].reach.least();
      const bool is_guarded = !graph.value(divisor).abstract.constant &&
                              ((least > 0 && least < 1 / std::sqrt(limit)) || facts[divisor].risk == kDigits);
      if (is_guarded && !(op.Is(kDivides) && facts[divisor].is_total && !call.Input(0).constant)) {
        Raise(result, kMayOverflow, "a quotient may overflow");
      }
    }
  }

  // Adds what its role and the runs say.
  void Finish(const Graph& graph, ValueId id, Hazard& hazard) const {
    const DType narrow = NarrowOf(graph, id);
    const double limit = LargestValue(narrow);
    const Role& role = (*roles_.at(&graph))[id];
    const Interval& bounds = (*intervals_.at(&graph))[id];
    const bool is_fixed = ((*sources_.at(&graph))[id] & ~kFromSizes) == 0;
    const bool has_fills = (*fills_.at(&graph))[id].size > 0;
    const bool is_within_turn = role.kind == Role::Kind::kAngle && bounds.largest() < 8 && !hazard.is_wide() &&
                                graph.value(id).producer == kNoNode;
    const bool needs_digits = role.needs_digits() || (role.kind == Role::Kind::kCompared && is_fixed && !has_fills);
    if (needs_digits && (IsHalf(narrow) || role.kind == Role::Kind::kDelicate) && !IsExact(bounds, narrow) &&
        !is_within_turn) {
      Raise(hazard, graph.value(id).producer == kNoNode ? kAllDigits : kDigits, Format("it leads to {}", role.kind));
    }
    if (const std::optional<double> seen = Seen(graph, id); seen && !has_fills) {
      if (*seen > limit / 2) Raise(hazard, kOverflows, "it is large on the samples");
      if (evidence_.seen.are_given && *seen > 0 && *seen < LeastNormal(narrow))
        Raise(hazard, kAllDigits, "it is tiny on the samples");
    }
    if (hazard.risk >= kMayOverflow || (hazard.is_wide() && hazard.reach.whole)) return;
    hazard.heavy_ops = 0;
    hazard.reach = Min(Max(hazard.reach, Interval::Of(-limit)), Interval::Of(limit));
  }

  const Evidence& evidence_;
  const TypeMap& types_;
  FactsByGraph<Interval> intervals_;
  FactsByGraph<Fill> fills_;
  FactsByGraph<Role> roles_;
  FactsByGraph<Sources> sources_;
  std::set<double> compared_;
};

}  // namespace

bool Narrows(DType dtype, const TypeMap& types) {
  const DType narrow = Mapped(dtype, types);
  return IsFloat(dtype) && IsFloat(narrow) && narrow != dtype && BitWidth(narrow) <= BitWidth(dtype);
}

bool MakesMask(const Node& node, const GraphFacts<Fill>& fills) {
  return node.op.Is(kMultiplies) && std::ranges::any_of(node.inputs, [&](ValueId input) {
           return fills[input].is_harmless() && fills[input].largest >= kNearFloat32Limit;
         });
}

GraphFacts<Hazard> TraceHazards(const Evidence& evidence, const TypeMap& types) {
  const GraphFacts<Sources> sources = TraceSources(evidence.graph);
  return Dataflow(HazardAnalysis(evidence, sources, types)).Solve(evidence.graph);
}

}  // namespace opexpand::inline internal
