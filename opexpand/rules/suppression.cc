// NonMaxSuppression, and its twin with a result of a fixed size.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// The edges of boxes along one of their two axes, as [batch, box].
struct BoxEdges {
  Value low;
  Value high;
};

BoxEdges Edges(Emitter& e, const Op& op, Value boxes, int64_t axis) {
  const Value a = e.Gather(boxes, axis, 2);
  const Value b = e.Gather(boxes, axis + 2, 2);
  return op.Flag("center_point_box") ? BoxEdges{a - b / 2, a + b / 2} : BoxEdges{e.Min(a, b), e.Max(a, b)};
}

// The intersection over union of each class's chosen box, [batch, class], with all boxes: [batch, class, box].
// It is NaN, and so above no threshold, where both are empty.
Value Overlaps(Emitter& e, const BoxEdges& y, const BoxEdges& x, Value chosen) {
  const auto one = [&](Value values) { return e.Unsqueeze(e.GatherElements(values, chosen, 1), {2}); };
  const auto all = [&](Value values) { return e.Unsqueeze(values, {1}); };
  const auto shared = [&](const BoxEdges& edges) {
    return e.Max(e.Min(one(edges.high), all(edges.high)) - e.Max(one(edges.low), all(edges.low)), 0);
  };
  const Value area = (y.high - y.low) * (x.high - x.low);
  const Value intersection = shared(y) * shared(x);
  return intersection / (one(area) + all(area) - intersection);
}

// One of the last three inputs, each of which is 0 if it is absent.
Value Setting(Emitter& e, const Op& op, size_t input, DType dtype) {
  return e.Reshape(e.Cast(op.InputOr(input, 0), dtype), {});
}

// Each step takes the best remaining box of every batch and class, and strikes out those that overlap it. No matrix of
// all pairs is built. A struck box has the score -infinity.
Values NonMaxSuppression(Emitter& e, const Op& op) {
  const Value scores = InputOfRank(op, 1, 3);
  const Value limit = Setting(e, op, 2, DType::kInt64);
  const Value threshold = Setting(e, op, 3, DType::kFloat32);
  const Value eligible = limit > 0 && (op.Has(4) ? scores > Setting(e, op, 4, DType::kFloat32) : !e.IsNaN(scores));
  // Runtimes fail on a choice among no boxes, and lose the shape of a Loop of no steps. So a struck box is added, and
  // there is always a step.
  const Value candidates =
      e.Pad(e.Where(eligible, e.Max(scores, LowestValue(DType::kFloat32)), -kInfinity), 2, 0, 1, -kInfinity);
  const Value boxes = e.Pad(InputOfRank(op, 0, 3), 1, 0, 1);
  const BoxEdges y = Edges(e, op, boxes, 0);
  const BoxEdges x = Edges(e, op, boxes, 1);
  const Value box = Iota(e, boxes.size(1));
  const Value steps = e.Max(e.Min(limit, scores.size(2)), 1);
  const Value stacked = e.Loop(steps, Value(), candidates, [&](Value, const Values& remaining) -> Emitter::LoopStep {
    const Value chosen = e.ArgMax(remaining[0], 2, false);
    const Value best = e.ReduceMax(remaining[0], {2}, false);
    const Value struck = Overlaps(e, y, x, chosen) > threshold || box == e.Unsqueeze(chosen, {2});
    return {e.Where(struck, -kInfinity, remaining[0]), e.Where(best > -kInfinity, chosen, -1),
            e.ReduceMax(best, {0, 1}, false) > -kInfinity};
  })[1];
  const Value picks = e.MoveAxis(e.Reshape(stacked, {stacked.size(0), e.ShapeOf(scores, 0, 2)}), 0, 2);
  const Value places = e.Transpose(e.Emit("NonZero", {picks > -1}), {1, 0});
  return e.Concat({e.Slice(places, 1, 0, 2), e.Unsqueeze(e.Emit("GatherND", {picks, places}), {1})}, 1);
}

// The most boxes that the padded op selects for one image and class. Only constants and shapes decide it.
Value PaddedSteps(Emitter& e, const Op& op) {
  const int64_t most = Positive(op, "most");
  const Value limit = Setting(e, op, 2, DType::kInt64);
  return e.Min(InputOfRank(op, 1, 3).size(2),
               limit.is_constant() ? std::clamp<int64_t>(limit.ints()[0], 0, most) : most);
}

Values SuppressThenPad(Emitter& e, const Op& op) {
  const Value rows = e.SizeOf(op.Input(1), 0, 2) * PaddedSteps(e, op);
  const Value limit = e.Min(Setting(e, op, 2, DType::kInt64), op.Int("most"));
  const Value least = op.Has(4) ? op.Input(4) : e.Cast(-kInfinity, DType::kFloat32);
  const Value selected = e.Emit("NonMaxSuppression", {op.Input(0), op.Input(1), limit, op.Input(3), least},
                                {{"center_point_box", op.Int("center_point_box")}});
  return {e.Reshape(e.Pad(selected, 0, 0, rows - selected.size(0)), {rows, 3}), e.ShapeOf(selected, 0, 1)};
}

// The areas of boxes in pixels would overflow a backend's float16. A power of two changes no overlap.
Value WithModerateAreas(Emitter& e, const Op& op) {
  constexpr double kLongestSide = 128;
  constexpr double kShrunk = 1.0 / 32;
  const Value boxes = InputOfRank(op, 0, 3);
  const Value largest = e.ReduceMax(e.ReduceMax(e.Abs(boxes), {2}), {1});
  return boxes * e.Where(largest > kLongestSide / 2, e.CastLike(kShrunk, boxes), 1);
}

// `picks` and `found` are [group, step], and what a group has found comes first in it. Gives the rows and their count.
Values PackedRows(Emitter& e, Value picks, Value found, Value classes) {
  const auto narrow = [&](Value number) { return e.Cast(number, DType::kInt32); };
  const Value steps = narrow(picks.size(1));
  const Value counts = narrow(e.ReduceSum(found, {1}, false));
  const Value ends = picks.dim(0).Is(1) ? counts : e.CumSum(counts, 0);
  const Value total = e.Slice(ends, 0, -1);
  const Value row = narrow(Iota(e, e.SizeOf(picks), 1));
  const Value is_used = narrow(row < total);
  const Value group = narrow(e.ReduceSum(e.Cast(!(row < ends), DType::kFloat32), {1})) * is_used;
  const Value source = (group * steps + row - e.Gather(ends - counts, group)) * is_used;
  const Value box = e.Gather(narrow(e.MergeAxes(picks, 0)), source) * is_used;
  const Value image = e.Gather(narrow(Iota(e, picks.size(0)) / classes), group);
  return {e.Cast(e.Concat({image, group - image * narrow(classes), box}, 1), DType::kInt64),
          e.Cast(total, DType::kInt64)};
}

// As NonMaxSuppression, but with all its steps, and with no infinity of its own: some NPUs can't compare one.
Values SuppressInFixedSteps(Emitter& e, const Op& op, Iterate iterate) {
  const Value scores = InputOfRank(op, 1, 3);
  const Value steps = PaddedSteps(e, op);
  if (scores.shape().element_count().Is(0) || (steps.is_constant() && steps.number() == 0))
    Decline("it selects nothing");
  const Value struck_score =
      op.Has(4) ? Setting(e, op, 4, DType::kFloat32) : 2 * e.Min(e.ReduceMin(scores, {2}), 0) - 1;
  const Value boxes = WithModerateAreas(e, op);
  const BoxEdges y = Edges(e, op, boxes, 0);
  const BoxEdges x = Edges(e, op, boxes, 1);
  const Value box = Iota(e, boxes.size(1));
  const Value threshold = Setting(e, op, 3, DType::kFloat32);
  const Values stacked = iterate(steps, scores, [&](Value, const Values& remaining) -> Emitter::LoopStep {
    const Value chosen = e.ArgMax(remaining[0], 2, false);
    const Value is_found = e.ReduceMax(remaining[0], {2}) > struck_score;
    const Value struck = Overlaps(e, y, x, chosen) > threshold || box == e.Unsqueeze(chosen, {2});
    return {e.Where(struck, struck_score, remaining[0]), {chosen, e.Cast(is_found, DType::kFloat32)}};
  });
  const auto by_group = [&](Value by_step) {
    return e.Transpose(e.Reshape(by_step, {steps, e.SizeOf(scores, 0, 2)}), {1, 0});
  };
  const Value limit = Setting(e, op, 2, DType::kInt64);
  const Value allowed =
      limit.is_constant() ? e.Cast(1, DType::kFloat32) : e.Cast(Iota(e, steps) < limit, DType::kFloat32);
  return PackedRows(e, by_group(stacked[1]), by_group(stacked[2]) * allowed, scores.size(1));
}

}  // namespace

void AddSuppressionRules(RuleRegistry& rules) {
  rules.Add("NonMaxSuppression", "loop", NonMaxSuppression).Sample(R"((float[2,12,4] boxes, float[2,3,12] scores) => (y)
        <int64[1] most = {5}, float[1] overlap = {0.1}, float[1] least = {0}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) })");

  constexpr std::string_view kPadded = "opexpand.PaddedNonMaxSuppression";
  rules.Declare(kPadded)
      .Input("boxes")
      .Input("scores")
      .OptionalInput("max_output_boxes_per_class", "I")
      .OptionalInput("iou_threshold")
      .OptionalInput("score_threshold")
      .Output("selected_indices", "I")
      .Output("count", "I")
      .Types("T", {DType::kFloat32})
      .Types("I", {DType::kInt64})
      .Attr("center_point_box", 0)
      .RequiredAttr("most", AttributeKind::kInt)
      .Traits({OpTrait::kDiscontinuous});
  rules.Add(kPadded, "pad", SuppressThenPad)
      .Sample(R"(# boxes = [[[0, 0, 100, 100], [0, 10, 100, 110], [0, 200, 100, 300]]]
        # scores = [[[0.1, 0.2, 0.1], [0.8, 0.9, 0.7], [0.6, 0.1, 0.1]]]
        # y = [[0, 1, 1], [0, 1, 2], [0, 2, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
        # count = [3]
        (float[1,3,4] boxes, float[1,3,3] scores) => (y, count)
        <int64[1] limit = {9}, float[1] overlap = {0.5}, float[1] least = {0.5}> {
        y, count = opexpand.PaddedNonMaxSuppression<most = 2>(boxes, scores, limit, overlap, least) })")
      .Sample(R"(# limit = [4]
        (float[2,12,4] boxes, float[2,3,12] scores, int64[1] limit) => (y, count) <float[1] overlap = {0.1}> {
        y, count = opexpand.PaddedNonMaxSuppression<most = 6>(boxes, scores, limit, overlap) })");
  AddIteratingRules(rules, kPadded, SuppressInFixedSteps, false);
}

}  // namespace opexpand::inline internal
