#include "opexpand/rules/axis_formulas.h"

#include <algorithm>
#include <bit>

#include "opexpand/emitter/helpers.h"

namespace opexpand::inline internal {

Value PrefixScan(Emitter& e, std::string_view combine, Value x, int64_t axis, Value keys) {
  return PrefixScan(e, [&](Value a, Value b) { return e.Emit(combine, {a, b}); }, x, axis, keys);
}

Value PrefixScan(Emitter& e, const std::function<Value(Value, Value)>& combine, Value x, int64_t axis, Value keys) {
  const Value size = x.size(axis);
  const auto step = [&](Value totals, Value distance) {
    const Value later = e.Slice(totals, axis, distance);
    Value combined = combine(e.Slice(totals, axis, 0, -distance), later);
    if (keys.present()) {
      const Value same = e.Slice(keys, 0, 0, -distance) == e.Slice(keys, 0, distance);
      combined = Select(AppendAxes(same, x.rank() - 1 - NormalizeAxis(axis, x.rank())), combined, later);
    }
    return e.Concat({e.Slice(totals, axis, 0, distance), combined}, axis);
  };
  if (x.dim(axis).is_static()) {
    Value totals = x;
    const int steps = std::bit_width(static_cast<uint64_t>(std::max<int64_t>(x.static_size(axis) - 1, 0)));
    for (int i = 0; i < steps; ++i) totals = step(totals, e.Cast(int64_t{1} << i, DType::kInt64));
    return totals;
  }
  const Value sizes = e.ShapeOf(x);
  const Values last = e.Loop(Value(), size > 1, {x, e.Cast(1, DType::kInt64)}, [&](Value, const Values& carried) {
    const Value distance = carried[1];
    return Emitter::LoopStep{.carried = {e.Reshape(step(carried[0], distance), sizes), distance * 2},
                             .go_on = distance * 2 < size};
  });
  return e.Reshape(last[0], sizes);
}

Value AxesFromStart(Emitter& e, Value axes, int64_t rank) { return e.Gather(Iota(e, rank), axes); }

Value AxisMask(Emitter& e, Value axes, int64_t rank) {
  const Value matches = e.Cast(Iota(e, rank, 1) == AxesFromStart(e, axes, rank), DType::kFloat32);
  return e.ReduceSum(matches, {1}, false) > 0;
}

Value WithoutAxes(Emitter& e, Value sizes, Value axes) {
  const int64_t rank = sizes.static_size(0);
  const Value kept = e.Emit("NonZero", {!AxisMask(e, axes, rank)});
  return e.Gather(sizes, e.Reshape(kept, {rank - axes.size(0)}));
}

}  // namespace opexpand::inline internal
