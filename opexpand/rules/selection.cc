// Ops whose output size depends on the data: Unique and NonMaxSuppression.

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// The positions of a vector's elements in ascending order; equal ones keep theirs.
Value ArgSort(Emitter& e, Value x) { return e.EmitMany("TopK", {x, e.ShapeOf(x)}, {{"largest", 0}}, 2)[1]; }

// Sorts the items, so that equal ones are neighbours. Without an axis each element is an item.
Values Unique(Emitter& e, const Op& op, Iterate iterate) {
  const Value x = op.HasAttr("axis") ? op.Input(0) : e.Reshape(op.Input(0), {e.SizeOf(op.Input(0))});
  const int64_t axis = op.IntOr("axis", 0);
  const Value count = x.size(axis);
  const Value items = e.MoveAxis(x, axis, 0);
  const bool fits_int64 = !IsFloat(x.dtype()) && x.dtype() != DType::kUInt64;
  if (!IsCompute(x.dtype())) Decline("{} can't be sorted", x.dtype());
  const Value rows = e.Reshape(fits_int64 ? e.Cast(items, DType::kInt64) : items, {count, e.SizeOf(items, 1)});
  // Stable sorts by each column, from the last, give lexicographic order.
  const Value order = iterate(rows.size(1), Iota(e, count), [&](Value step, const Values& sorted) -> Emitter::LoopStep {
    const Value keys = e.Gather(e.Gather(rows, rows.size(1) - 1 - step, 1), sorted[0]);
    return {e.Gather(sorted[0], ArgSort(e, keys))};
  })[0];
  const Value place = Iota(e, count);
  const Value differs = e.Gather(rows, order) != e.Gather(rows, e.Gather(order, e.Max(place - 1, 0)));
  const Value is_first = place == 0 || e.ReduceSum(e.Cast(differs, DType::kFloat32), {1}, false) > 0;
  const Value starts = e.Squeeze(e.Emit("NonZero", {is_first}), {0});
  Value firsts = e.Gather(order, starts);
  Value inverse = e.Gather(e.CumSum(e.Cast(is_first, DType::kInt64), 0) - 1, ArgSort(e, order));
  Value counts = e.Slice(e.Concat({starts, e.List({count})}, 0), 0, 1) - starts;
  if (!op.Flag("sorted")) {
    const Value by_appearance = ArgSort(e, firsts);
    firsts = e.Gather(firsts, by_appearance);
    inverse = e.Gather(ArgSort(e, by_appearance), inverse);
    counts = e.Gather(counts, by_appearance);
  }
  return {e.Gather(x, firsts, axis), firsts, inverse, counts};
}

// The edges of boxes along one of their two axes, as [batch, box].
struct Interval {
  Value low;
  Value high;
};

Interval Edges(Emitter& e, const Op& op, Value boxes, int64_t axis) {
  const Value a = e.Gather(boxes, axis, 2);
  const Value b = e.Gather(boxes, axis + 2, 2);
  return op.Flag("center_point_box") ? Interval{a - b / 2, a + b / 2} : Interval{e.Min(a, b), e.Max(a, b)};
}

// The intersection over union of each class's chosen box, [batch, class], with all boxes: [batch, class, box].
// It is NaN, and so above no threshold, where both are empty.
Value Overlaps(Emitter& e, const Interval& y, const Interval& x, Value chosen) {
  const auto one = [&](Value values) { return e.Unsqueeze(e.GatherElements(values, chosen, 1), {2}); };
  const auto all = [&](Value values) { return e.Unsqueeze(values, {1}); };
  const auto shared = [&](const Interval& edges) {
    return e.Max(e.Min(one(edges.high), all(edges.high)) - e.Max(one(edges.low), all(edges.low)), 0);
  };
  const Value area = (y.high - y.low) * (x.high - x.low);
  const Value intersection = shared(y) * shared(x);
  return intersection / (one(area) + all(area) - intersection);
}

// Each step takes the best remaining box of every batch and class, and strikes out those that overlap it. No matrix of
// all pairs is built. A struck box has the score -infinity.
Values NonMaxSuppression(Emitter& e, const Op& op) {
  const auto scalar = [&](size_t input, DType dtype) { return e.Reshape(e.Cast(op.InputOr(input, 0), dtype), {}); };
  const Value scores = InputOfRank(op, 1, 3);
  const Value limit = scalar(2, DType::kInt64);
  const Value threshold = scalar(3, DType::kFloat32);
  const Value eligible = limit > 0 && (op.Has(4) ? scores > scalar(4, DType::kFloat32) : !e.IsNaN(scores));
  // Runtimes fail on a choice among no boxes, and lose the shape of a Loop of no steps. So a struck box is added, and
  // there is always a step.
  const Value candidates =
      e.Pad(e.Where(eligible, e.Max(scores, LowestValue(DType::kFloat32)), -kInfinity), 2, 0, 1, -kInfinity);
  const Value boxes = e.Pad(InputOfRank(op, 0, 3), 1, 0, 1);
  const Interval y = Edges(e, op, boxes, 0);
  const Interval x = Edges(e, op, boxes, 1);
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

}  // namespace

void AddSelectionRules(RuleRegistry& rules) {
  AddIteratingRules(rules, "Unique", Unique, true)
      .Sample(R"(# x = [[2, 1, 1], [3, 4, 3]]
        (T[2,3] x) => (y, first, inverse, counts) { y, first, inverse, counts = Unique<sorted = 0>(x) })")
      .Sample(R"(# x = [[1, 1, 0, 1], [2, 0, 5, 2], [3, 3, 3, 3], [0, 1, 0, 0]]
        (T[4,4] x) => (y, first, inverse, counts) { y, first, inverse, counts = Unique<axis = 1>(x) })");
  rules.Add("NonMaxSuppression", "loop", NonMaxSuppression).Sample(R"((float[2,12,4] boxes, float[2,3,12] scores) => (y)
        <int64[1] most = {5}, float[1] overlap = {0.1}, float[1] least = {0}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) })");
}

}  // namespace opexpand::inline internal
