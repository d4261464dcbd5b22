// Slice and Reshape by other ops, for the backends that have them only for steps of 1 or for fixed shapes.
#include <algorithm>

#include "opexpand/rules/families.h"
#include "opexpand/rules/unit_steps.h"

namespace opexpand::inline internal {
namespace {

// A mean of one element is that element, also if it is NaN or infinite, which a maximum may lose.
Value ByPooling(Value x, int64_t axis, const SliceRange& range) {
  Emitter& e = x.emitter();
  const auto [start, step, count] = range;
  const int64_t end = start + (count - 1) * step + 1;
  const Value span = e.Slice(x, axis, start, x.static_size(axis) - end < step ? x.static_size(axis) : end);
  const bool is_spatial = x.rank() == 4 && axis >= 2;
  const Value image =
      is_spatial ? span : e.Reshape(span, {1, e.SizeOf(x, 0, axis), span.size(axis), e.SizeOf(x, axis + 1)});
  const Ints strides = is_spatial && axis == 3 ? Ints{1, step} : Ints{step, 1};
  const Value pooled = e.Emit("AveragePool", {image}, {{"kernel_shape", Ints{1, 1}}, {"strides", strides}});
  return e.Reshape(pooled, {e.ShapeOf(x, 0, axis), count, e.ShapeOf(x, axis + 1)});
}

Value SliceByPooling(Emitter&, const Op& op) {
  Value x = op.Input(0);
  if (!IsFloat(x.dtype()) || !op.Has(4)) Decline("it is not of floats, or has no steps");
  const Ints starts = op.Input(1).ints();
  const Ints ends = op.Input(2).ints();
  const Ints steps = op.Input(4).ints();
  const Ints axes = NormalizeAxes(op.Has(3) ? op.Input(3).ints() : AxisRange(0, std::ssize(starts)), x.rank());
  bool has_step = false;
  for (size_t i = 0; i < axes.size(); ++i) {
    const SliceRange range = ResolveSlice(x.static_size(axes[i]), starts[i], ends[i], steps[i]);
    x = range.step > 1 ? ByPooling(x, axes[i], range) : InUnitSteps(x, axes[i], range);
    has_step |= range.step != 1;
  }
  if (!has_step) Decline("its steps are 1 already");
  return x;
}

// Up to so many parts are better than a table of indices.
constexpr int64_t kFewParts = 64;
constexpr int64_t kMostParts = 2048;

// Splits x into equal parts along one axis, and joins those along another.
Value Rejoined(Value x, int64_t from, int64_t parts, int64_t to) {
  Emitter& e = x.emitter();
  if (parts > kMostParts) Decline("it would take more than {} parts", kMostParts);
  const Value sizes = e.List(Ints(parts, x.static_size(from) / parts));
  return e.Concat(e.EmitMany("Split", {x, sizes}, {{"axis", from}}, parts), to);
}

// Merges the axis with the next.
Value Merged(Value x, int64_t axis) {
  Emitter& e = x.emitter();
  const int64_t rows = x.static_size(axis);
  const int64_t columns = x.static_size(axis + 1);
  if (rows <= std::max(kFewParts, columns)) return e.Squeeze(Rejoined(x, axis, rows, axis + 1), {axis});
  Ints places;
  for (int64_t i = 0; i < rows * columns; ++i) places.push_back(i % columns * rows + i / columns);
  const Value by_columns = e.Squeeze(Rejoined(x, axis + 1, columns, axis), {axis + 1});
  return e.Gather(by_columns, e.Constant(Tensor::FromInts(places)), axis);
}

// Makes the axis two, of which the first has so many rows.
Value Divided(Value x, int64_t axis, int64_t rows) {
  Emitter& e = x.emitter();
  if (rows <= kFewParts) return Rejoined(e.Unsqueeze(x, {axis}), axis + 1, rows, axis);
  const int64_t size = x.static_size(axis);
  return e.Gather(x, e.Constant(Tensor::FromInts(DType::kInt64, {rows, size / rows}, AxisRange(0, size))), axis);
}

Ints UnitAxes(const Shape& shape) {
  Ints axes = AxisRange(0, shape.rank());
  std::erase_if(axes, [&](int64_t axis) { return !shape[axis].Is(1); });
  return axes;
}

int64_t FixedElementCount(const Shape& shape) {
  Ints sizes;
  for (const Dim& dim : shape.dims()) sizes.push_back(dim.is_static() ? dim.size() : 1);
  return ElementCount(sizes);
}

// The axes that are not fixed must stay as they are. Around them, axes are merged and divided from the left.
Value ReshapeByJoining(Emitter& e, const Op& op) {
  constexpr int64_t kMostElements = int64_t{1} << 22;
  const Shape from = op.Input(0).shape();
  const Shape to = e.Emit("Reshape", op.Inputs(), op.attributes()).shape();
  if (from.is_static() || !from.has_rank() || !to.has_rank()) Decline("its shape is fixed, or its rank unknown");
  const int64_t count = FixedElementCount(from);
  if (count == 0 || count != FixedElementCount(to)) Decline("it would change an axis that is not fixed");
  const auto is_dynamic = [](const Dim& dim) { return !dim.is_static(); };
  const bool has_one_dynamic_axis =
      std::ranges::count_if(from.dims(), is_dynamic) == 1 && std::ranges::count_if(to.dims(), is_dynamic) == 1;
  Value x = e.Squeeze(op.Input(0), UnitAxes(from));
  int64_t axis = 0;
  for (const Dim& wanted : to.dims()) {
    if (wanted.Is(1)) continue;
    while (wanted.is_static() && axis + 1 < x.rank() && x.static_size(axis) % wanted.size() != 0) {
      if (x.static_size(axis) * x.static_size(axis + 1) > kMostElements) Decline("an axis would be too long");
      x = Merged(x, axis);
    }
    const Dim found = axis < x.rank() ? x.dim(axis) : Dim(1);
    const bool fits = wanted.is_static()
                          ? found.is_static() && found.size() % wanted.size() == 0 && found.size() <= kMostElements
                          : ProvablyEqual(found, wanted) || (has_one_dynamic_axis && !found.is_static());
    if (!fits) Decline("it would change an axis that is not fixed");
    if (wanted.is_static() && found.size() > wanted.size()) x = Divided(x, axis, wanted.size());
    ++axis;
  }
  if (axis != x.rank()) Decline("it would change an axis that is not fixed");
  return e.Unsqueeze(x, UnitAxes(to));
}

}  // namespace

void AddPlainMovementRules(RuleRegistry& rules) {
  rules.Add("Slice", "pool", SliceByPooling)
      .Priority(-1)
      .Sample(
          R"((T[n,7,6,9] x) => (y) <int64[3] from = {0, 1, 1}, int64[3] to = {99, 4, -1}, int64[3] axes = {1, 2, -1},
        int64[3] steps = {3, 2, 2}> { y = Slice(x, from, to, axes, steps) })");
  rules.Add("Reshape", "joined", ReshapeByJoining)
      .Priority(-1)
      .Sample("(T[n,2,1,6] x) => (y) <int64[4] shape = {0, 3, 4, 1}> { y = Reshape(x, shape) }")
      .Sample("(T[n,66,3] x) => (y) <int64[3] shape = {0, 99, 2}> { y = Reshape(x, shape) }");
}

}  // namespace opexpand::inline internal
