// Gathers and scatters.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/axis_formulas.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// A place in a tensor: a position on each of its first axes. They broadcast against each other.
class Coordinates {
 public:
  explicit Coordinates(Value data) : data_(data) {}

  // Each of these gives the position on the next axis: one that is known to be on it,
  void AddTrusted(Value position) {
    flat_ = axes_ == 0 ? position : flat_ * data_.size(axes_) + position;
    ++axes_;
  }
  // one that may not be,
  void Add(Value position) {
    const Value inside = IsInside(position, data_.size(axes_));
    inside_ = inside_.present() ? inside_ && inside : inside;
    AddTrusted(position);
  }
  // or one that may also count from the end.
  void AddIndex(Value index) {
    CheckKnownIndices(index, data_, axes_, /*may_count_from_end=*/true);
    const Value position = FromStart(index, data_.size(axes_));
    index.is_constant() && data_.dim(axes_).is_static() ? AddTrusted(position) : Add(position);
  }

  // The index once those axes are merged. It is out of range if any position is, which could else pass for another.
  Value Flat() const {
    Emitter& e = data_.emitter();
    return inside_.present() ? e.Where(inside_, flat_, e.SizeOf(data_, 0, axes_)) : flat_;
  }
  // The data, with those axes merged.
  Value Rows() const { return data_.emitter().MergeAxes(data_, 0, axes_); }

 private:
  Value data_;
  int64_t axes_ = 0;
  Value flat_;
  Value inside_;
};

// The coordinates that the index tuples of GatherND or ScatterND stand for, those of the batch axes first.
Coordinates TupleCoordinates(Emitter& e, Value data, Value tuples, int64_t batch_axes) {
  const int64_t length = tuples.static_size(-1);
  if (length == 0) Decline("the index tuples are empty");
  Coordinates place(data);
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    place.AddTrusted(Iota(e, data.size(axis), tuples.rank() - 2 - axis));
  }
  for (int64_t i = 0; i < length; ++i) place.AddIndex(e.Gather(tuples, i, -1));
  return place;
}

// The element that each index of GatherElements or ScatterElements stands for.
Coordinates ElementCoordinates(const Op& op) {
  const Value data = op.Input(0);
  const Value indices = op.Input(1);
  const int64_t along = NormalizeAxis(op.Int("axis"), data.rank());
  Coordinates place(data);
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    if (axis == along) {
      place.AddIndex(indices);
    } else if ((data.dim(axis) - indices.dim(axis)).min() >= 0) {
      place.AddTrusted(PositionsAlong(indices, axis));
    } else {
      place.Add(PositionsAlong(indices, axis));
    }
  }
  return place;
}

Value GatherAt(Emitter& e, const Coordinates& place) { return e.Gather(place.Rows(), place.Flat()); }

Value GatherFromStart(Emitter& e, const Op& op) {
  const Ints indices = op.Input(1).ints();
  if (std::ranges::none_of(indices, [](int64_t index) { return index < 0; })) Decline("no index is negative");
  const int64_t axis = op.Int("axis");
  if (!op.Input(0).dim(axis).is_static()) Decline("the size of axis {} is not fixed", axis);
  CheckKnownIndices(op.Input(1), op.Input(0), axis, /*may_count_from_end=*/true);
  return e.Gather(op.Input(0), FromStart(op.Input(1), op.Input(0).size(axis)), axis);
}

Value GatherElements(Emitter& e, const Op& op) { return GatherAt(e, ElementCoordinates(op)); }

void AddGatherAlternatives(RuleRegistry& rules) {
  rules.Add("Gather", "from-start", GatherFromStart)
      .Sample("(T[n,3] x) => (y) <int64 i = {-1}> { y = Gather<axis = 1>(x, i) }")
      .Sample("# i = [[0, -1], [2, 2]]\n(T[2,3,n] x, int32[2,2] i) => (y) { y = Gather<axis = 1>(x, i) }");

  rules.Add("Gather", "slice", [](Emitter& e, const Op& op) {
    if (op.Input(1).rank() != 0) Decline("the index is not a scalar");
    const int64_t index = op.Input(1).ints()[0];
    const int64_t axis = op.Int("axis");
    const bool to_end = index == -1 || index == Emitter::kEnd;
    return e.Squeeze(e.Slice(op.Input(0), axis, index, to_end ? Emitter::kEnd : index + 1), {axis});
  });

  rules.Add("Gather", "tuples", [](Emitter& e, const Op& op) {
    const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
    const Value tuples = AppendAxes(e.Cast(op.Input(1), DType::kInt64), 1);
    const Value picked = e.Emit("GatherND", {e.MoveAxis(op.Input(0), axis, 0), tuples});
    Ints order = AxisRange(0, picked.rank());
    std::rotate(order.begin(), order.begin() + op.Input(1).rank(), order.begin() + op.Input(1).rank() + axis);
    return e.Transpose(picked, order);
  });

  rules.Add("GatherElements", "flat", GatherElements)
      .Sample("# i = [[0, -1], [2, 1]]\n(T[3,3] x, int64[2,2] i) => (y) { y = GatherElements<axis = 1>(x, i) }");
}

Value GatherND(Emitter& e, const Op& op) {
  return GatherAt(e, TupleCoordinates(e, op.Input(0), op.Input(1), op.Int("batch_dims")));
}

Value Compress(Emitter& e, const Op& op) {
  const Value chosen = e.Gather(e.Emit("NonZero", {op.Input(1)}), 0);
  if (op.HasAttr("axis")) return e.Gather(op.Input(0), chosen, op.Int("axis"));
  return e.Gather(e.Reshape(op.Input(0), {e.Emit("Size", {op.Input(0)})}), chosen);
}

// The slices of the positions fold to constants.
Value SliceByGathering(Emitter& e, const Op& op) {
  const Ints starts = op.Input(1).ints();
  const Ints ends = op.Input(2).ints();
  const Ints axes = op.Has(3) ? op.Input(3).ints() : AxisRange(0, std::ssize(starts));
  const Ints steps = op.Has(4) ? op.Input(4).ints() : Ints(starts.size(), 1);

  Value x = op.Input(0);
  if (x.is_constant()) Decline("a slice of a constant is folded");
  for (size_t i = 0; i < axes.size(); ++i) {
    x = e.Gather(x, e.Slice(Iota(e, x.static_size(axes[i])), 0, starts[i], ends[i], steps[i]), axes[i]);
  }
  return x;
}

// Opsets before 29 take only int64 tuples.
Value WithWideIndices(Emitter& e, const Op& op) {
  if (op.Input(1).dtype() == DType::kInt64) Decline("the indices are int64 already");
  return e.Emit(op.name(), {op.Input(0), e.Cast(op.Input(1), DType::kInt64), op.Input(2)}, op.attributes());
}

void AddGatherRules(RuleRegistry& rules) {
  rules.Add("GatherND", "wide-indices", WithWideIndices)
      .KeepsOp()
      .Sample(
          "# opset = 29\n# x = [5, 6, 7]\n# i = [[-1], [0]]\n# y = [7, 5]\n(float[3] x, int32[2,1] i) => (y) { y = "
          "GatherND(x, i) }");
  rules.Add("GatherND", "flat", GatherND)
      .Sample("# i = [[1, -1], [0, 0]]\n(T[2,3,n] x, int64[2,2] i) => (y) { y = GatherND(x, i) }")
      .Sample(
          "# i = [[[2], [0]], [[-2], [2]]]\n(T[2,3,2] x, int64[2,2,1] i) => (y) { y = GatherND<batch_dims = 1>(x, i) "
          "}");

  rules.Add("Compress", "nonzero", Compress)
      .Sample("(T[n,4] x, bool[3] keep) => (y) { y = Compress<axis = -1>(x, keep) }")
      .Sample("(T[2,3] x, bool[6] keep) => (y) { y = Compress(x, keep) }");

  rules.Add("Slice", "gather", SliceByGathering)
      .Sample(
          "(T[3,n,5] x) => (y) <int64[2] from = {1, -1}, int64[2] to = {9, 0}, int64[2] axes = {0, -1},"
          " int64[2] steps = {1, -2}> { y = Slice(x, from, to, axes, steps) }");
  AddGatherAlternatives(rules);
}

Value ScatterAt(Emitter& e, Value data, const Coordinates& place, Value updates, Attributes attributes = {}) {
  const Value merged = e.Emit("ScatterND", {place.Rows(), AppendAxes(place.Flat(), 1), updates}, std::move(attributes));
  return e.Reshape(merged, e.ShapeOf(data));
}

std::string_view CombiningOp(const std::string& reduction, DType dtype) {
  const bool is_bool = dtype == DType::kBool;
  if (reduction == "add") return is_bool ? "Or" : "Add";
  if (reduction == "mul") return is_bool ? "And" : "Mul";
  if (reduction == "max") return is_bool ? "Or" : "Max";
  return is_bool ? "And" : "Min";
}

// Sorting brings the updates of one row together. The last of them gets their total and is written; the others go to a
// spare row.
Value ScatterWithReduction(Emitter& e, const Op& op) {
  if (op.String("reduction") == "none") Decline("it has no reduction");
  if (op.String("reduction") == "mean") Decline("a mean can't be taken pair by pair");
  const Value data = op.Input(0);
  const std::string_view combine = CombiningOp(op.String("reduction"), data.dtype());
  const Coordinates place = TupleCoordinates(e, data, op.Input(1), 0);
  const Value rows = place.Rows();
  const Value count = e.SizeOf(op.Input(1), 0, op.Input(1).rank() - 1);
  const Value updates = e.Reshape(op.Input(2), {count, e.ShapeOf(rows, 1)});

  const Values sorted = e.EmitMany("TopK", {e.Reshape(place.Flat(), {count}), e.List({count})}, {}, 2);
  const Value targets = sorted[0];
  const Value totals = PrefixScan(e, combine, e.Gather(updates, sorted[1]), 0, targets);
  const Value is_last = targets != e.Slice(e.List({targets, -1}), 0, 1);
  const Value written =
      e.Emit("ScatterND", {e.Pad(rows, 0, 0, 1), AppendAxes(e.Where(is_last, targets, rows.size(0)), 1),
                           e.Emit(combine, {e.Gather(rows, targets), totals})});
  return e.Reshape(e.Slice(written, 0, 0, -1), e.ShapeOf(data));
}

// An empty tuple stands for the whole tensor.
Value ScatterOnNewAxis(Emitter& e, const Op& op) {
  const Value tuples = op.Input(1);
  if (!tuples.dim(-1).Is(0)) Decline("the index tuples are not empty");
  const Value zeros = e.Full({e.ShapeOf(tuples, 0, tuples.rank() - 1), 1}, 0, DType::kInt64);
  return e.Squeeze(e.Emit("ScatterND", {e.Unsqueeze(op.Input(0), {0}), zeros, op.Input(2)}, op.attributes()), {0});
}

// An element's old value counts too. Integers round down.
Value ScatterMean(Emitter& e, const Op& op) {
  if (op.String("reduction") != "mean") Decline("its reduction is not 'mean'");
  const Value data = op.Input(0);
  const Value updates = op.Input(2);
  if (!kNumericTypes.contains(data.dtype())) ThrowInvalid("{} has no mean", data.dtype());
  const auto sum = [&](Value old, Value added) {
    return e.Emit("ScatterND", {old, op.Input(1), added}, {{"reduction", "add"}});
  };
  const DType counter = IsFloat(data.dtype()) ? data.dtype() : DType::kInt64;
  const Value count = sum(e.Full(e.ShapeOf(data), 1, counter), e.Full(e.ShapeOf(updates), 1, counter));
  if (IsFloat(data.dtype())) return sum(data, updates) / count;
  // Quotients and remainders are summed apart, so that nothing overflows.
  const DType wide = data.dtype() == DType::kUInt64 ? data.dtype() : DType::kInt64;
  const auto divided = [&](Value x, Value divisor) {
    const Value quotient = e.Cast(x, wide) / e.Cast(divisor, wide);
    return std::pair(e.Cast(quotient, DType::kInt64),
                     e.Cast(e.Cast(x, wide) - quotient * e.Cast(divisor, wide), DType::kInt64));
  };
  const auto [old_quotient, old_rest] = divided(data, count);
  const auto [new_quotient, new_rest] = divided(updates, e.Emit("GatherND", {count, op.Input(1)}));
  const Value rest = sum(old_rest, new_rest);
  return e.CastLike(sum(old_quotient, new_quotient) + (rest - rest % count) / count, data);
}

Value TensorScatter(Emitter& e, const Op& op) {
  const Value cache = op.Input(0);
  const Value update = op.Input(1);
  const int64_t time = NormalizeAxis(op.Int("axis"), cache.rank());
  if (time == 0) ThrowInvalid("axis is {}, the batch axis", op.Int("axis"));
  Coordinates place(cache);
  for (int64_t axis = 0; axis < time; ++axis) place.AddTrusted(Iota(e, update.size(axis), time - axis));
  const Value steps = Plus(Iota(e, update.size(time)), op.Has(2) ? AppendAxes(op.Input(2), time) : Value());
  if (Choice(op, "mode", {"linear", "circular"}) == "circular") {
    place.AddTrusted(steps % cache.size(time));
  } else {
    place.Add(steps);
  }
  return ScatterAt(e, cache, place, update);
}

void AddScatterRules(RuleRegistry& rules) {
  Rule& elements = rules.Add("ScatterElements", "flat", [](Emitter& e, const Op& op) {
    const Attributes reduction = Attributes(op.attributes()).Erase("axis");
    return ScatterAt(e, op.Input(0), ElementCoordinates(op), op.Input(2), reduction);
  });
  elements
      .Sample(
          "# i = [[0, -1], [2, 1]]\n(T[3,3] x, int32[2,2] i, T[2,2] u) => (y) { y = ScatterElements<axis = 1>(x, i, u) "
          "}")
      .Sample(
          "# i = [[0, 1], [0, 1]]\n(T[2,3] x, int64[2,2] i, T[2,2] u) => (y) {"
          " y = ScatterElements<reduction = \"add\">(x, i, u) }");

  rules.Add("ScatterND", "new-axis", ScatterOnNewAxis)
      .Sample(
          "# opset = 29\n# x = [1, 2]\n# i = [[]]\n# u = [[3, 4]]\n# y = [3, 4]\n(float[2] x, int64[1,0] i, float[1,2] "
          "u) => (y) { y = ScatterND(x, i, u) }");
  rules.Add("ScatterND", "wide-indices", WithWideIndices)
      .Sample(
          "# opset = 29\n# x = [1, 2]\n# i = [[-1]]\n# u = [3]\n# y = [1, 3]\n(float[2] x, int32[1,1] i, float[1] u) "
          "=> (y) { y = ScatterND(x, i, u) }");
  rules.Add("ScatterND", "mean", ScatterMean)
      .ComputeInFloat32()
      .Sample(
          "# opset = 29\n# x = [1, 2]\n# i = [[0], [0]]\n# u = [3, 5]\n# y = [3, 2]\n(int32[2] x, int64[2,1] i, "
          "int32[2] u) => (y) { y = ScatterND<reduction = \"mean\">(x, i, u) }");
  Rule& sorted = rules.Add("ScatterND", "sorted", ScatterWithReduction).ComputeInFloat32();
  for (const char* reduction : {"add", "mul", "max", "min"}) {
    sorted.Sample(
        Format("# i = [[1, 0], [0, 2], [1, -3], [-1, 0], [0, 1]]\n(T[2,3,n] x, int64[5,2] i, T[5,n] u) => (y) {{"
               " y = ScatterND<reduction = \"{}\">(x, i, u) }}",
               reduction));
  }

  rules.Add("TensorScatter", "flat", TensorScatter)
      .Sample("(T[n,2,4,3] cache, T[n,2,2,3] u) => (y) { y = TensorScatter(cache, u) }")
      .Sample(
          "# cache = [[[1], [2], [3]], [[4], [5], [6]]]\n# u = [[[7], [8]], [[9], [0]]]\n# at = [2, 0]\n"
          "# y = [[[8], [2], [7]], [[9], [0], [6]]]\n(T[2,3,1] cache, T[2,2,1] u, int64[2] at) => (y) {"
          " y = TensorScatter<mode = \"circular\">(cache, u, at) }");
}

}  // namespace

void AddIndexingRules(RuleRegistry& rules) {
  AddGatherRules(rules);
  AddScatterRules(rules);
}

}  // namespace opexpand::inline internal
