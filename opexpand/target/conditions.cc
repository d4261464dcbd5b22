#include "opexpand/target/conditions.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "opexpand/ir/error.h"
#include "opexpand/ir/graph.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/op_limits.h"

namespace opexpand {
namespace {

bool HasLastInput(const Call& call) { return call.inputs.empty() || call.inputs.back() != nullptr; }

bool HasSymmetricPads(const Call& call) {
  const Ints pads = call.op.IntListOr("pads", {});
  return std::equal(pads.begin(), pads.begin() + pads.size() / 2, pads.begin() + pads.size() / 2);
}

template <class List>
bool HalvesAreEqual(const Call& call, const char* attribute) {
  const Attribute* found = call.op.Find(attribute);
  const List* list = found != nullptr ? found->As<List>() : nullptr;
  if (list == nullptr) return true;
  const auto middle = list->begin() + list->size() / 2;
  return std::equal(list->begin(), middle, middle, list->end());
}

bool HasSameActivationsBothWays(const Call& call) {
  return !call.op.HasAttr("direction") || call.op.String("direction") != "bidirectional" ||
         (HalvesAreEqual<Strings>(call, "activations") && HalvesAreEqual<Floats>(call, "activation_alpha") &&
          HalvesAreEqual<Floats>(call, "activation_beta"));
}

bool IsPlainEinsum(const Call& call) {
  const std::string& equation = call.op.String("equation");
  if (equation.find('.') != std::string::npos) return false;
  std::map<char, Dim> sizes;
  std::string term;
  size_t input = 0;
  for (const char letter : equation.substr(0, equation.find('-'))) {
    if (letter == ' ') continue;
    if (letter == ',') {
      term.clear();
      ++input;
      continue;
    }
    const Shape& shape = call.Input(input).shape;
    if (term.find(letter) != std::string::npos || !shape.has_rank()) return false;
    const Dim& size = shape[std::ssize(term)];
    const auto [seen, added] = sizes.try_emplace(letter, size);
    if (!added && !ProvablyEqual(seen->second, size) && (seen->second.MayBe(1) || size.MayBe(1))) return false;
    term += letter;
  }
  return true;
}

bool HasStaticAxis(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && shape[call.op.Int("axis")].is_static();
}

bool SecondAxisIsOne(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && shape.rank() > 1 && shape[1].Is(1);
}

bool HasRealSignal(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && (shape.rank() < 3 || shape[-1].Is(1));
}

bool HasRankedOutputs(const Call& call) {
  return std::ranges::all_of(call.outputs, [](const Abstract* out) { return out == nullptr || out->shape.has_rank(); });
}

bool HasFixedLoopShapes(const Call& call) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    const Shape& shape = call.Output(i).shape;
    if (!shape.has_rank() || !(call.Has(i + 2) ? shape == call.Input(i + 2).shape : shape[0].is_static())) return false;
  }
  return true;
}

bool HasConstantScalesOrAllAxes(const Call& call) {
  if (!call.Has(2) || call.Input(2).constant || !call.op.HasAttr("axes")) return true;
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && NormalizeAxes(call.op.IntList("axes"), shape.rank()) == AxisRange(0, shape.rank());
}

template <int64_t kCount>
bool ResizesOnlyLastAxes(const Call& call) {
  const Shape& from = call.Input(0).shape;
  const Shape& to = call.Output(0).shape;
  if (!from.has_rank() || !to.has_rank()) return false;
  return std::ranges::all_of(AxisRange(0, std::max<int64_t>(from.rank() - kCount, 0)),
                             [&](int64_t axis) { return ProvablyEqual(from[axis], to[axis]); });
}

bool HasNearlySymmetricPads(const Call& call) {
  const Ints pads = call.op.IntListOr("pads", {});
  return std::equal(pads.begin(), pads.begin() + pads.size() / 2, pads.begin() + pads.size() / 2,
                    [](int64_t before, int64_t after) { return after == before || after == before + 1; });
}

bool HasEqualPads(const Call& call) {
  const Ints pads = call.op.IntListOr("pads", {});
  return std::ranges::adjacent_find(pads, std::not_equal_to()) == pads.end();
}

bool HasPadsWithinAxes(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const std::optional<Ints> pads = call.Input(1).ints();
  if (!shape.has_rank() || !pads) return false;
  const std::optional<Ints> axes = call.Has(3) ? call.Input(3).ints() : AxisRange(0, shape.rank());
  if (!axes || pads->size() != 2 * axes->size()) return false;
  return std::ranges::all_of(AxisRange(0, std::ssize(*pads)), [&](int64_t i) {
    const Dim& size = shape[(*axes)[i % axes->size()]];
    return (*pads)[i] == 0 || (size.is_static() && (*pads)[i] < size.size());
  });
}

bool IsLowerCaseEinsum(const Call& call) {
  return std::ranges::none_of(call.op.String("equation"), [](char letter) { return letter >= 'A' && letter <= 'Z'; });
}

bool HasSeveralParts(const Call& call) {
  return (call.op.signature().inputs.back().arity == Arity::kVariadic ? call.inputs : call.outputs).size() > 1;
}

bool HasUnequalBounds(const Call& call) {
  return !call.Has(1) || !call.Has(2) || call.Input(1).constant != call.Input(2).constant;
}

bool HasBoundsWithinRank(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const auto is_within = [&](const char* name) {
    const int64_t bound = call.op.IntOr(name, 0);
    return -shape.rank() <= bound && bound < shape.rank();
  };
  return shape.has_rank() && is_within("start") && is_within("end");
}

bool HasStaticIndexedAxes(const Call& call) {
  const Shape& data = call.Input(0).shape;
  const Shape& tuples = call.Input(1).shape;
  if (!data.has_rank() || !tuples.is_static() || tuples.rank() == 0) return false;
  return std::ranges::all_of(AxisRange(0, std::min(tuples[-1].size(), data.rank())),
                             [&](int64_t axis) { return data[axis].is_static(); });
}

bool HasIndicesWithinData(const Call& call) {
  const Shape& data = call.Input(0).shape;
  const Shape& indices = call.Input(1).shape;
  if (!data.has_rank() || !indices.has_rank()) return false;
  return std::ranges::equal(data.dims(), indices.dims(),
                            [](const Dim& all, const Dim& some) { return (all - some).min() >= 0; });
}

bool HasSlopeForEachChannel(const Call& call) {
  const Shape& x = call.Input(0).shape;
  const Shape& slope = call.Input(1).shape;
  if (!x.has_rank() || x.rank() < 3 || !x[-3].is_static()) return false;
  return slope == Shape(Dims{x[-3], 1, 1}) || (slope.element_count().Is(1) && !x[-3].Is(1));
}

bool HasZeroPointLikeScale(const Call& call) {
  return call.Has(2) && ProvablyEqual(call.Input(1).shape.element_count(), call.Input(2).shape.element_count());
}

bool HasWholeScales(const Call& call) {
  if (call.Has(3)) return true;
  const Shape& from = call.Input(0).shape;
  const Shape& to = call.Output(0).shape;
  if (!call.Has(2) || !call.Input(2).constant || !from.has_rank() || from.rank() < 2 || !to.has_rank()) return false;
  const std::vector<double> scales = call.Input(2).constant.ToDoubles();
  const auto are_all = [&](const auto& holds) { return std::ranges::all_of(Ints{-2, -1}, holds); };
  if (!are_all([&](int64_t axis) { return from[axis].is_static() && to[axis].is_static() && to[axis].size() > 0; })) {
    return false;
  }
  if (std::ranges::all_of(scales, [](double scale) { return scale == std::floor(scale); })) return true;
  const auto is_unit_fraction = [](double scale) { return static_cast<float>(1 / std::round(1 / scale)) == scale; };
  return std::ranges::all_of(scales, is_unit_fraction) &&
         are_all([&](int64_t axis) { return from[axis].size() % to[axis].size() == 0; });
}

bool ResizesToSeveral(const Call& call) {
  const Shape& shape = call.Output(0).shape;
  return shape.has_rank() && shape.rank() >= 2 && shape[-2].min() > 1 && shape[-1].min() > 1;
}

bool ScansRunToTheEnd(const Call& call) {
  if (call.outputs.size() + 2 <= call.inputs.size()) return true;
  const Graph& body = call.op.GraphAttr("body");
  if (!call.Has(0) || body.outputs.empty() || body.inputs.size() < 2) return false;
  ValueId go_on = body.outputs[0].value;
  while (body.value(go_on).producer != kNoNode && body.node(body.value(go_on).producer).op.Is(OpTrait::kIdentity)) {
    go_on = body.node(body.value(go_on).producer).inputs[0];
  }
  const bool never_stops = go_on == body.inputs[1].value || body.value(go_on).abstract.ints() == Ints{1};
  return !call.Has(1) || (call.Input(1).ints() == Ints{1} && never_stops);
}

bool HasTwoOperands(const Call& call) { return call.inputs.size() == 2; }

bool HasNoVectors(const Call& call) {
  return std::ranges::none_of(
      call.inputs, [](const Abstract* input) { return input && input->shape.has_rank() && input->shape.rank() == 1; });
}

bool HasLongAxis(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && !shape[call.op.Int("axis")].Is(1);
}

bool ActsOnLastAxis(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && (call.op.Int("axis") == -1 || call.op.Int("axis") == shape.rank() - 1);
}

bool HasFractionalExponent(const Call& call) {
  const Tensor& exponent = call.Input(1).constant;
  return exponent && std::ranges::none_of(exponent.ToDoubles(), [](double each) { return each == std::floor(each); });
}

bool HasAlignedHeads(const Call& call) {
  const Shape& q = call.Input(0).shape;
  const Shape& v = call.Input(2).shape;
  return q.has_rank() && v.has_rank() && q[-1].is_static() && v[-1].Is(q[-1].size()) && q[-1].size() % 8 == 0 &&
         q[-1].size() <= 256;
}

bool HasOrderedBounds(const Call& call) {
  if (!call.Has(1) || !call.Has(2) || !call.Input(1).constant || !call.Input(2).constant) return true;
  return call.Input(1).constant.ToDoubles() <= call.Input(2).constant.ToDoubles();
}

bool HasEqualBatches(const Call& call) {
  const Shape& a = call.Input(0).shape;
  const Shape& b = call.Input(1).shape;
  if (!a.has_rank() || !b.has_rank()) return false;
  return b.rank() <= 2 || (a.rank() == b.rank() && std::ranges::all_of(AxisRange(0, b.rank() - 2), [&](int64_t axis) {
                             return ProvablyEqual(a[axis], b[axis]);
                           }));
}

bool HasEqualShapes(const Call& call) { return !BroadcastsImplicitly(call); }

bool HasOneWholeInput(const Call& call) {
  return std::ranges::any_of(call.inputs, [&](const Abstract* input) {
    return input != nullptr && ProvablyEqual(input->shape.element_count(), call.Output(0).shape.element_count());
  });
}

bool HasWholeLastInput(const Call& call) {
  const Shape& last = call.inputs.back()->shape;
  return last.element_count().Is(1) || ProvablyEqual(last.element_count(), call.Output(0).shape.element_count()) ||
         !last.is_static();
}

bool HasWholeParameters(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  if (!shape.has_rank()) return false;
  const Dims normalised(shape.dims().begin() + NormalizeAxis(call.op.Int("axis"), shape.rank()), shape.dims().end());
  const auto is_whole = [&](const Abstract* parameter) {
    if (parameter == nullptr) return true;
    if (!parameter->shape.has_rank()) return false;
    Dims padded = normalised;
    while (std::ssize(padded) < parameter->shape.rank()) padded.insert(padded.begin(), 1);
    // A fixed size other than 1 does not broadcast, so the axis must have it.
    return std::ranges::equal(parameter->shape.dims(), padded, [](const Dim& own, const Dim& wanted) {
      return ProvablyEqual(own, wanted) || (own.min() > 1 && !wanted.is_static());
    });
  };
  return std::all_of(call.inputs.begin() + 1, call.inputs.end(), is_whole);
}

bool HasStartsWithinAxes(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const std::optional<Ints> starts = call.Input(1).ints();
  if (!starts || !shape.has_rank()) return true;
  const std::optional<Ints> axes = call.Has(3) ? call.Input(3).ints() : AxisRange(0, std::ssize(*starts));
  return !axes ||
         std::ranges::equal(*starts, *axes, [&](int64_t start, int64_t axis) { return start >= -shape[axis].max(); });
}

// Many backends keep only the size of the result, and divide it by the input's.
bool HasExactScales(const Call& call) {
  if (call.Has(3)) return true;
  const Shape& from = call.Input(0).shape;
  if (!call.Has(2) || !call.Input(2).constant || !from.has_rank()) return false;
  const std::vector<double> scales = call.Input(2).constant.ToDoubles();
  const Ints axes = call.op.IntListOr("axes", AxisRange(0, from.rank()));
  return std::ranges::equal(scales, axes, [&](double scale, int64_t axis) {
    const double size = from[axis].is_static() ? scale * static_cast<double>(from[axis].size()) : scale;
    return size == std::floor(size);
  });
}

bool ResizesToMultiples(const Call& call) {
  const Shape& from = call.Input(0).shape;
  const Shape& to = call.Output(0).shape;
  if (!from.has_rank() || !to.has_rank() || !HasExactScales(call)) return false;
  return std::ranges::equal(from.dims(), to.dims(), [](const Dim& before, const Dim& after) {
    if (before.is_static() && after.is_static()) return before.size() > 0 && after.size() % before.size() == 0;
    constexpr int64_t kLargestFactor = 64;
    return std::ranges::any_of(AxisRange(1, kLargestFactor + 1),
                               [&](int64_t factor) { return ProvablyEqual(before * factor, after); });
  });
}

struct Condition {
  std::string_view name;
  bool (*holds)(const Call& call);
  std::string_view demand;
};

constexpr Condition kConditions[] = {
    {"aligned_heads", HasAlignedHeads, "all heads must have one size, a multiple of 8 up to 256"},
    {"bounds_within_rank", HasBoundsWithinRank, "start and end must be axes of the input"},
    {"constant_scales_or_all_axes", HasConstantScalesOrAllAxes, "scales that are not constant must cover all axes"},
    {"equal_batches", HasEqualBatches, "the second factor must be a matrix, or have the batch axes of the first"},
    {"equal_pads", HasEqualPads, "all pads must be the same"},
    {"equal_shapes", HasEqualShapes, "its inputs must have one shape"},
    {"exact_scales", HasExactScales, "each scale must give a whole size"},
    {"fixed_loop_shapes", HasFixedLoopShapes, "carried shapes and the length of scan outputs must be fixed"},
    {"fractional_exponent", HasFractionalExponent, "the exponent must be a constant that is not whole"},
    {"indices_within_data", HasIndicesWithinData, "no axis of the indices may be longer than that of the data"},
    {"last_axis", ActsOnLastAxis, "the axis must be the last"},
    {"last_input_present", HasLastInput, "its inputs must not end with an empty name"},
    {"last_three_axes_only", ResizesOnlyLastAxes<3>, "only the last three axes may change size"},
    {"last_two_axes_only", ResizesOnlyLastAxes<2>, "only the last two axes may change size"},
    {"long_axis", HasLongAxis, "the size of the axis must not be 1"},
    {"lower_case_einsum", IsLowerCaseEinsum, "the equation must have no capital letter"},
    {"nearly_symmetric_pads", HasNearlySymmetricPads, "the pad after an axis must be that before it, or 1 more"},
    {"no_vectors", HasNoVectors, "no input may have rank 1"},
    {"one_whole_input", HasOneWholeInput, "one input must be as large as the result"},
    {"ordered_bounds", HasOrderedBounds, "min must not exceed max"},
    {"pads_within_axes", HasPadsWithinAxes, "each pad must be less than the fixed size of its axis"},
    {"plain_einsum", IsPlainEinsum, "the equation must have no ellipsis, diagonal or broadcast"},
    {"ranked_outputs", HasRankedOutputs, "each output must have one known rank"},
    {"real_signal", HasRealSignal, "the signal must be real"},
    {"resizes_to_multiples", ResizesToMultiples, "each axis must become a whole multiple of itself"},
    {"resizes_to_several", ResizesToSeveral, "the last two axes of the result must be longer than 1"},
    {"same_activations_both_ways", HasSameActivationsBothWays, "both directions must have the same activations"},
    {"scans_run_to_the_end", ScansRunToTheEnd, "with scan outputs, it must run for its whole trip count"},
    {"second_axis_is_one", SecondAxisIsOne, "axis 1 of the first input must have size 1"},
    {"several_parts", HasSeveralParts, "there must be two parts or more"},
    {"slope_for_each_channel", HasSlopeForEachChannel, "the slope must be [C,1,1], or one value for several channels"},
    {"starts_within_axes", HasStartsWithinAxes, "no start may lie before its axis"},
    {"static_axis", HasStaticAxis, "the size of the axis must be fixed"},
    {"static_indexed_axes", HasStaticIndexedAxes, "the axes that are indexed must have fixed sizes"},
    {"symmetric_pads", HasSymmetricPads, "pads must be the same on both sides"},
    {"two_operands", HasTwoOperands, "there must be two inputs"},
    {"unequal_bounds", HasUnequalBounds, "min and max must differ"},
    {"whole_last_input", HasWholeLastInput, "the last input must be one element, or as large as the result"},
    {"whole_parameters", HasWholeParameters, "the scale and bias must have the shape of the normalised axes"},
    {"whole_scales", HasWholeScales, "scales must be whole numbers, or all 1/n for an n that divides the axis"},
    {"zero_point_like_scale", HasZeroPointLikeScale, "it needs a zero point for each scale"},
};

}  // namespace

std::optional<std::string> internal::BrokenCondition(const std::string& name, const Call& call) {
  const Condition* condition = std::ranges::find(kConditions, name, &Condition::name);
  if (condition == std::end(kConditions)) ThrowInvalid("unknown condition '{}'", name);
  return condition->holds(call) ? std::nullopt : std::optional(std::string(condition->demand));
}

Strings ConditionNames() {
  Strings names;
  for (const Condition& condition : kConditions) names.emplace_back(condition.name);
  return names;
}

}  // namespace opexpand
