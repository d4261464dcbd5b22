// Gathers and scatters.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/axis_formulas.h"

namespace opexpand {
namespace {

// Where the coordinates point once those first axes of `data` are merged. They broadcast against each other.
Value FlatIndex(Value data, const Values& coordinates) {
  Value flat = coordinates[0];
  for (int64_t axis = 1; axis < std::ssize(coordinates); ++axis) flat = flat * data.size(axis) + coordinates[axis];
  return flat;
}

// Once axes are merged, an index that is out of range could pass for another.
Value Coordinate(Value index, Value data, int64_t axis) {
  if (const std::optional<Ints> known = index.abstract().ints(); known && data.dim(axis).is_static()) {
    const int64_t size = data.static_size(axis);
    for (const int64_t each : *known) {
      if (each < -size || each >= size) {
        ThrowInvalid("index {} is outside axis {} of shape {}", each, axis, data.shape());
      }
    }
  }
  return FromStart(index, data.size(axis));
}

// The coordinates that the index tuples of GatherND or ScatterND stand for, those of the batch axes first.
Values TupleCoordinates(Emitter& e, Value data, Value tuples, int64_t batch_axes) {
  const int64_t length = tuples.static_size(-1);
  if (batch_axes < 0 || batch_axes >= tuples.rank() || length > data.rank() - batch_axes) {
    ThrowInvalid("indices of shape {} with {} batch axes don't fit data of shape {}", tuples.shape(), batch_axes,
                 data.shape());
  }
  if (length == 0) Decline("the index tuples are empty");
  Values coordinates;
  for (const int64_t axis : AxisRange(0, batch_axes)) {
    coordinates.push_back(Iota(e, data.size(axis), tuples.rank() - 2 - axis));
  }
  for (const int64_t i : AxisRange(0, length)) {
    coordinates.push_back(Coordinate(e.Gather(tuples, i, -1), data, batch_axes + i));
  }
  return coordinates;
}

// The place in the flattened data of each index of GatherElements or ScatterElements.
Value ElementIndex(const Op& op) {
  const Value data = op.Input(0);
  const Value indices = op.Input(1);
  if (indices.rank() != data.rank()) {
    ThrowInvalid("indices {} and data {} differ in rank", indices.shape(), data.shape());
  }
  const int64_t along = NormalizeAxis(op.Int("axis"), data.rank());
  Values coordinates;
  for (const int64_t axis : AxisRange(0, data.rank())) {
    coordinates.push_back(axis == along ? Coordinate(indices, data, axis) : PositionsAlong(indices, axis));
  }
  return FlatIndex(data, coordinates);
}

Value GatherFromStart(Emitter& e, const Op& op) {
  const Ints indices = op.Input(1).ints();
  if (std::ranges::none_of(indices, [](int64_t index) { return index < 0; })) Decline("no index is negative");
  const int64_t axis = op.Int("axis");
  if (!op.Input(0).dim(axis).is_static()) Decline("the size of axis {} is not fixed", axis);
  return e.Gather(op.Input(0), Coordinate(op.Input(1), op.Input(0), axis), axis);
}

Value GatherElements(Emitter& e, const Op& op) { return e.Gather(e.MergeAxes(op.Input(0), 0), ElementIndex(op)); }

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
  const Value data = op.Input(0);
  const Values coordinates = TupleCoordinates(e, data, op.Input(1), op.Int("batch_dims"));
  return e.Gather(e.MergeAxes(data, 0, std::ssize(coordinates)), FlatIndex(data, coordinates));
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
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    ThrowInvalid("starts, ends, axes and steps differ in length");
  }
  Value x = op.Input(0);
  if (x.is_constant()) Decline("a slice of a constant is folded");
  for (size_t i = 0; i < axes.size(); ++i) {
    x = e.Gather(x, e.Slice(Iota(e, x.static_size(axes[i])), 0, starts[i], ends[i], steps[i]), axes[i]);
  }
  return x;
}

void AddGatherRules(RuleRegistry& rules) {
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

// Scatters into the first `axes` axes of `data`, as if they were one.
Value ScatterFlat(Emitter& e, Value data, int64_t axes, Value index, Value updates, Attributes attributes = {}) {
  const Value merged =
      e.Emit("ScatterND", {e.MergeAxes(data, 0, axes), AppendAxes(index, 1), updates}, std::move(attributes));
  return e.Reshape(merged, e.ShapeOf(data));
}

std::string_view CombiningOp(const std::string& reduction, DType dtype) {
  const bool is_bool = dtype == DType::kBool;
  if (reduction == "add") return is_bool ? "Or" : "Add";
  if (reduction == "mul") return is_bool ? "And" : "Mul";
  if (reduction == "max") return is_bool ? "Or" : "Max";
  if (reduction == "min") return is_bool ? "And" : "Min";
  ThrowInvalid("reduction is '{}', not none, add, mul, max or min", reduction);
}

// Sorting brings the updates of one row together. The last of them gets their total and is written; the others go to a
// spare row.
Value ScatterWithReduction(Emitter& e, const Op& op) {
  if (op.String("reduction") == "none") Decline("it has no reduction");
  const Value data = op.Input(0);
  const std::string_view combine = CombiningOp(op.String("reduction"), data.dtype());
  const Values coordinates = TupleCoordinates(e, data, op.Input(1), 0);
  const Value rows = e.MergeAxes(data, 0, std::ssize(coordinates));
  const Value count = e.SizeOf(op.Input(1), 0, op.Input(1).rank() - 1);
  const Value updates = e.Reshape(op.Input(2), {count, e.ShapeOf(rows, 1)});

  const Values sorted = e.EmitMany("TopK", {e.Reshape(FlatIndex(data, coordinates), {count}), e.List({count})}, {}, 2);
  const Value targets = sorted[0];
  const Value totals = PrefixScan(e, combine, e.Gather(updates, sorted[1]), 0, targets);
  const Value is_last = targets != e.Slice(e.List({targets, -1}), 0, 1);
  const Value written =
      e.Emit("ScatterND", {e.Pad(rows, 0, 0, 1), AppendAxes(e.Where(is_last, targets, rows.size(0)), 1),
                           e.Emit(combine, {e.Gather(rows, targets), totals})});
  return e.Reshape(e.Slice(written, 0, 0, -1), e.ShapeOf(data));
}

Value TensorScatter(Emitter& e, const Op& op) {
  const Value cache = op.Input(0);
  const Value update = op.Input(1);
  const int64_t time = NormalizeAxis(op.Int("axis"), cache.rank());
  const std::string& mode = op.String("mode");
  if (time == 0) ThrowInvalid("axis is {}, the batch axis", op.Int("axis"));
  if (mode != "linear" && mode != "circular") ThrowInvalid("mode is '{}', not linear or circular", mode);
  Values coordinates;
  for (const int64_t axis : AxisRange(0, time + 1)) coordinates.push_back(Iota(e, update.size(axis), time - axis));
  if (op.Has(2)) coordinates[time] = coordinates[time] + AppendAxes(op.Input(2), time);
  if (mode == "circular") coordinates[time] = coordinates[time] % cache.size(time);
  return ScatterFlat(e, cache, time + 1, FlatIndex(cache, coordinates), update);
}

void AddScatterRules(RuleRegistry& rules) {
  Rule& elements = rules.Add("ScatterElements", "flat", [](Emitter& e, const Op& op) {
    const Attributes reduction = Attributes(op.attributes()).Erase("axis");
    return ScatterFlat(e, op.Input(0), op.Input(0).rank(), ElementIndex(op), op.Input(2), reduction);
  });
  elements
      .Sample(
          "# i = [[0, -1], [2, 1]]\n(T[3,3] x, int32[2,2] i, T[2,2] u) => (y) { y = ScatterElements<axis = 1>(x, i, u) "
          "}")
      .Sample(
          "# i = [[0, 1], [0, 1]]\n(T[2,3] x, int64[2,2] i, T[2,2] u) => (y) {"
          " y = ScatterElements<reduction = \"add\">(x, i, u) }");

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

}  // namespace opexpand
