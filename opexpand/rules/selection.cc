// Unique, whose output size depends on the data.

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/iteration.h"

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

}  // namespace

void AddSelectionRules(RuleRegistry& rules) {
  AddIteratingRules(rules, "Unique", Unique, true)
      .Sample(R"(# x = [[2, 1, 1], [3, 4, 3]]
        (T[2,3] x) => (y, first, inverse, counts) { y, first, inverse, counts = Unique<sorted = 0>(x) })")
      .Sample(R"(# x = [[1, 1, 0, 1], [2, 0, 5, 2], [3, 3, 3, 3], [0, 1, 0, 0]]
        (T[4,4] x) => (y, first, inverse, counts) { y, first, inverse, counts = Unique<axis = 1>(x) })");
}

}  // namespace opexpand::inline internal
