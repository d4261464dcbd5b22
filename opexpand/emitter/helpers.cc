#include "opexpand/emitter/helpers.h"

#include <algorithm>

namespace opexpand {

Value Iota(Emitter& e, Operand count, int64_t trailing_axes) {
  return AppendAxes(e.Range(0, e.Cast(count, DType::kInt64)), trailing_axes);
}

Value PositionsAlong(Value x, int64_t axis) {
  return Iota(x.emitter(), x.size(axis), x.rank() - 1 - NormalizeAxis(axis, x.rank()));
}

Value AppendAxes(Value x, int64_t count) { return count == 0 ? x : x.emitter().Unsqueeze(x, AxisRange(-count, 0)); }

Value PerChannel(Value vector, Value x) { return AppendAxes(vector, std::max<int64_t>(x.rank() - 2, 0)); }

Value Flip(Value x, int64_t axis) { return x.emitter().Slice(x, axis, -1, -Emitter::kEnd, -1); }

Value FromStart(Value index, Operand size) {
  Emitter& e = index.emitter();
  const Value wide = e.Cast(index, DType::kInt64);
  return wide + e.Cast(wide < 0, DType::kInt64) * size;
}

Value AsCommonType(Value x) {
  const DType dtype = x.dtype();
  if (!IsCompute(dtype) || IsFloat(dtype) || kIndexTypes.contains(dtype)) return x;
  return x.emitter().Cast(x, BitWidth(dtype) < 32 ? DType::kInt32 : DType::kInt64);
}

Value Select(Value condition, Value yes, Operand no) {
  Emitter& e = yes.emitter();
  return e.CastLike(e.Where(condition, AsCommonType(yes), AsCommonType(e.CastLike(no, yes))), yes);
}

Value Log1p(Value x) {
  Emitter& e = x.emitter();
  const Value rounded = 1 + x;
  // The second term takes back, to first order, what the sum's rounding added.
  return e.Log(rounded) - (rounded - 1 - x) / e.Max(rounded, 1);
}

Value Expm1(Value x) {
  Emitter& e = x.emitter();
  return e.Tanh(0.5 * x) * (e.Exp(x) + 1);
}

}  // namespace opexpand
