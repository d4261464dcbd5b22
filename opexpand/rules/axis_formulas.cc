#include "opexpand/rules/axis_formulas.h"

#include "opexpand/emitter/helpers.h"

namespace opexpand {

Value PrefixScan(Emitter& e, std::string_view combine, Value x, int64_t axis, Value keys) {
  const Value size = x.size(axis);
  const Value positions = Iota(e, size);
  const auto step = [&](Value totals, Operand distance) {
    const Value source = e.Max(positions - distance, 0);
    const Value inside = positions >= distance;
    const Value joins = keys.present() ? inside && e.Gather(keys, source) == keys : inside;
    const Value combined = e.Emit(combine, {e.Gather(totals, source, axis), totals});
    return Select(AppendAxes(joins, x.rank() - 1 - NormalizeAxis(axis, x.rank())), combined, totals);
  };
  if (x.dim(axis).is_static()) {
    Value totals = x;
    for (int64_t half = x.static_size(axis) - 1, distance = 1; half > 0; half /= 2) {
      totals = step(totals, distance);
      if (half > 1) distance *= 2;
    }
    return totals;
  }
  const Values last = e.Loop(Value(), size > 1, {x, e.Cast(1, DType::kInt64)}, [&](Value, const Values& carried) {
    const Value distance = carried[1];
    return Emitter::LoopStep{.carried = {step(carried[0], distance), distance * 2}, .go_on = distance * 2 < size};
  });
  return e.Reshape(last[0], e.ShapeOf(x));
}

Value AxisMask(Emitter& e, Value axes, int64_t rank) {
  const Value matches = e.Cast(Iota(e, rank, 1) == FromStart(axes, rank), DType::kFloat32);
  return e.ReduceSum(matches, {1}, false) > 0;
}

Value WithoutAxes(Emitter& e, Value sizes, Value axes) {
  const int64_t rank = sizes.static_size(0);
  const Value kept = e.Emit("NonZero", {!AxisMask(e, axes, rank)});
  return e.Gather(sizes, e.Reshape(kept, {rank - axes.size(0)}));
}

}  // namespace opexpand
