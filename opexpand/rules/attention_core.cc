#include "opexpand/rules/attention_core.h"

#include <cmath>

#include "opexpand/ir/limits.h"
#include "opexpand/rules/operands.h"

namespace opexpand::attention {
namespace {

// x times a matrix with fewer heads. Stacking the rows of the heads that share one spares a copy of the cache.
Value GroupedMatMul(Value x, Value shared) {
  Emitter& e = x.emitter();
  if (x.rank() != 4 || shared.rank() != 4) ThrowInvalid("needs rank 4, not {} and {}", x.shape(), shared.shape());
  if (ProvablyEqual(x.dim(1), shared.dim(1)) || shared.dim(1).Is(1)) return e.MatMul(x, shared);
  const Value stacked = e.ReshapeAxes(x, 1, 3, {shared.size(1), x.size(1) / shared.size(1) * x.size(2)});
  return e.ReshapeAxes(e.MatMul(stacked, shared), 1, 3, {x.size(1), x.size(2)});
}

}  // namespace

int64_t HeadCount(const Op& op, std::string_view attribute) { return Positive(op, attribute, limits::kElements); }

Value SplitHeads(Value x, int64_t heads) {
  Emitter& e = x.emitter();
  if (x.rank() != 3 || (x.dim(2).is_static() && x.static_size(2) % heads != 0)) {
    ThrowInvalid("{} does not split into {} heads", x.shape(), heads);
  }
  return e.SwapAxes(e.ReshapeAxes(x, 2, 3, {heads, x.size(2) / heads}), 1, 2);
}

Value JoinHeads(Value x) { return x.emitter().MergeAxes(x.emitter().SwapAxes(x, 1, 2), 2); }

Value Append(Value past, Value x) { return past.present() ? x.emitter().Concat({past, x}, 2) : x; }

Value Scores(Value q, Value k, double scale) {
  Emitter& e = q.emitter();
  const Value products = GroupedMatMul(q, e.SwapAxes(k, 2, 3));
  if (scale != 0) return products * scale;
  if (!q.dim(3).is_static()) return products / e.Sqrt(e.CastLike(q.size(3), q));
  return q.dim(3).Is(0) ? products : products * (1 / std::sqrt(q.static_size(3)));
}

Value SoftCap(Value scores, double cap) { return cap > 0 ? scores.emitter().Tanh(scores / cap) * cap : scores; }

Value Mix(Value weights, Value v) { return GroupedMatMul(v.emitter().CastLike(weights, v), v); }

Value Bias(Value visible, Value scores, double hidden) {
  return scores.emitter().Where(visible, scores.emitter().CastLike(0, scores), hidden);
}

Value CausalBias(Value scores, Operand offset) {
  Emitter& e = scores.emitter();
  return Bias(KeyPositions(scores) < e.Unsqueeze(e.Range(1, scores.size(2) + 1), {1}) + offset, scores);
}

Value KeyPositions(Value scores) { return scores.emitter().Range(0, scores.size(3)); }

}  // namespace opexpand::attention
