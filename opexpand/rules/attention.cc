// ONNX's attention ops.
#include "opexpand/ir/limits.h"
#include "opexpand/rules/attention_core.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

using attention::HeadCount;
using attention::JoinHeads;
using attention::SplitHeads;

double ScaleOf(const Op& op) {
  if (op.HasAttr("scale") && op.Float("scale") == 0) Decline("scale is 0, which runtimes read in different ways");
  return op.HasAttr("scale") ? op.Float("scale") : 0;
}

// A mask may stop short of the last keys, which it then hides.
Value MaskBias(Emitter& e, Value mask, Value scores, bool has_lengths) {
  const Value bias = mask.dtype() == DType::kBool ? attention::Bias(mask, scores) : e.CastLike(mask, scores);
  if (bias.rank() == 0) return e.Reshape(bias, {1});
  if (ProvablyEqual(bias.dim(-1), scores.dim(3)) || (bias.dim(-1).Is(1) && !has_lengths)) return bias;
  return e.Pad(bias, -1, 0, scores.size(3) - bias.size(-1), -kInfinity);
}

int64_t WindowSize(const Op& op, std::string_view attribute) {
  const int64_t size = op.Int(attribute);
  if (size < -1) ThrowInvalid("{} is {}, but must be at least -1", attribute, size);
  return std::min(size, limits::kElements);
}

// Hides the keys that are too far before or after each query. The queries follow the past keys, or end with the last
// key that is no padding.
Value PositionBias(Emitter& e, const Op& op, Value scores) {
  const int64_t left = WindowSize(op, "left_window_size");
  const int64_t right = op.Flag("is_causal") ? 0 : WindowSize(op, "right_window_size");
  const Value offset = op.Has(4)   ? op.Input(4).size(2)
                       : op.Has(6) ? e.Unsqueeze(op.Input(6), {1, 2, 3}) - scores.size(2)
                                   : e.Cast(0, DType::kInt64);
  const Value after = right >= 0 ? attention::CausalBias(scores, offset + right) : Value();
  if (left < 0) return after;
  return Plus(after, attention::Bias(
                         Iota(e, scores.size(2), 1) + (offset - (left + 1)) < attention::KeyPositions(scores), scores));
}

// That bias, and for each row 1 if it sees a key and else 0. A bias of only 0 and minus infinity needs no comparison
// with infinity, which NPUs get wrong.
std::pair<Value, Value> WithBlindRowsUnmasked(Emitter& e, Value bias, bool only_hides) {
  const Value highest = e.ReduceMax(bias, {-1});
  if (only_hides) {
    const Value sees = e.Max(highest, -1) + 1;
    return {e.Max(bias, e.Min((0.5 - sees) * kInfinity, 0)), sees};
  }
  const Value blind = highest == -kInfinity;
  return {e.Where(blind, 0, bias), e.Where(blind, e.CastLike(0, bias), 1)};
}

Values Attention(Emitter& e, const Op& op) {
  const bool joined = op.Input(0).rank() == 3;
  const auto heads = [&](int i, const char* count) {
    return joined ? SplitHeads(op.Input(i), HeadCount(op, count)) : op.Input(i);
  };
  const Value k = attention::Append(op.Input(4), heads(1, "kv_num_heads"));
  const Value v = attention::Append(op.Input(5), heads(2, "kv_num_heads"));
  const Value scores = attention::Scores(heads(0, "q_num_heads"), k, ScaleOf(op));
  // The cap comes first: after the mask, it would give a hidden key some weight.
  const Value capped = attention::SoftCap(scores, op.Float("softcap"));

  Value bias = op.Has(3) ? MaskBias(e, op.Input(3), scores, op.Has(6)) : Value();
  bias = Plus(bias, PositionBias(e, op, scores));
  if (op.Has(6)) {
    bias = Plus(bias, attention::Bias(attention::KeyPositions(scores) < e.Unsqueeze(op.Input(6), {1, 2, 3}), scores));
  }

  // A query that sees no key gives zeros. Its row is unmasked so that the softmax stays finite, then multiplied by 0.
  const bool may_be_blind = op.Has(3) || op.Has(6) || op.Int("left_window_size") >= 0;
  const bool only_hides = !op.Has(3) || op.Input(3).dtype() == DType::kBool;
  const auto [finite_bias, sees] = may_be_blind ? WithBlindRowsUnmasked(e, bias, only_hides) : std::pair(bias, Value());
  const auto zero_if_blind = [&, factor = sees](Value x) { return factor.present() ? x * factor : x; };
  Value logits = Plus(capped, finite_bias);
  if (op.HasAttr("softmax_precision") && op.DTypeAttr("softmax_precision") == DType::kFloat64) {
    logits = e.Cast(logits, DType::kFloat64);
  }
  const Value weights = e.CastLike(e.Softmax(logits), scores);
  const Value y = e.CastLike(zero_if_blind(attention::Mix(weights, v)), scores);

  const Values stages = {scores, capped, Plus(capped, bias), zero_if_blind(weights)};
  const int64_t shown = op.Int("qk_matmul_output_mode");
  if (shown < 0 || shown >= std::ssize(stages)) ThrowInvalid("qk_matmul_output_mode is {}", shown);
  return {joined ? JoinHeads(y) : y, k, v, stages[shown]};
}

Values FlexAttention(Emitter& e, const Op& op) {
  const auto modify = [&](const char* name, Value x) {
    return op.HasAttr(name) ? e.Inline(op.GraphAttr(name), x, op.Captures()).at(0) : x;
  };
  Value scores = attention::Scores(op.Input(0), op.Input(1), ScaleOf(op));
  if (op.HasAttr("softmax_precision")) scores = e.Cast(scores, op.DTypeAttr("softmax_precision"));
  return attention::Mix(modify("prob_mod", e.Softmax(modify("score_mod", scores))), op.Input(2));
}

// S = exp(decay) S + k ⊗ (beta (v - Sᵀk)), and y = scale qᵀS. Each token's state needs the one before.
Values LinearAttention(Emitter& e, const Op& op, Iterate iterate) {
  const std::string& rule = op.String("update_rule");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  if ((!gated && !delta && rule != "linear") || gated != op.Has(4) || delta != op.Has(5)) {
    ThrowInvalid("update_rule '{}' does not go with the decay and beta inputs given", rule);
  }
  const int64_t key_heads = HeadCount(op, "kv_num_heads");
  const int64_t heads = op.Flag("v_num_heads") ? HeadCount(op, "v_num_heads") : key_heads;
  const int64_t group = HeadCount(op, "q_num_heads") / key_heads;
  if (heads % key_heads != 0 || op.Int("q_num_heads") % key_heads != 0 ||
      (op.Flag("v_num_heads") && op.Int("q_num_heads") != key_heads)) {
    ThrowInvalid("{} value heads don't go with {} query and {} key heads", heads, op.Int("q_num_heads"), key_heads);
  }
  const auto for_each_value_head = [&](Value x) {
    return heads == key_heads ? x : e.Gather(x, Iota(e, heads) / (heads / key_heads), 1);
  };
  const auto widened = [&](int i) {
    return IsHalf(op.Input(i).dtype()) ? e.Cast(op.Input(i), DType::kFloat32) : op.Input(i);
  };
  const Value q = for_each_value_head(SplitHeads(widened(0), key_heads));  // The heads of a group lie side by side.
  const Value k = for_each_value_head(SplitHeads(widened(1), key_heads));
  const Value v = SplitHeads(widened(2), heads);
  const Value decay = gated ? e.Exp(SplitHeads(widened(4), heads)) : Value();
  const Value beta = delta ? e.Unsqueeze(e.SwapAxes(widened(5), 1, 2), {3}) : Value();
  const Value start =
      op.Has(3) ? e.CastLike(op.Input(3), k) : e.Full({k.size(0), heads, k.size(3), v.size(3)}, 0, k.dtype());

  const Values results = iterate(k.size(2), start, [&](Value t, const Values& carried) {
    const auto row = [&](Value x) { return e.Gather(x, e.Reshape(t, {1}), 2); };
    Value state = gated ? carried[0] * e.SwapAxes(row(decay), 2, 3) : carried[0];
    state = state + e.SwapAxes(row(k), 2, 3) * (delta ? row(beta) * (row(v) - e.MatMul(row(k), state)) : row(v));
    Values scanned = e.MatMul(e.ReshapeAxes(row(q), 2, 4, {group, k.size(3)}), state);
    if (op.Wants(2)) scanned.push_back(state);
    return Emitter::LoopStep{state, scanned};
  });
  const Value y = e.SwapAxes(e.Reshape(results[1], {k.size(2), k.size(0), v.size(3) * heads * group}), 0, 1);
  const Value scaled = op.Float("scale") != 0 ? y * op.Float("scale") : y / e.Sqrt(e.CastLike(k.size(3), y));
  const DType state_type = op.Input(op.Has(3) ? 3 : 0).dtype();
  Values outputs = {e.CastLike(scaled, op.Input(0)), e.Cast(results[0], state_type)};
  if (op.Wants(2)) {
    outputs.push_back(e.Cast(e.SwapAxes(e.Reshape(results[2], {k.size(2), e.ShapeOf(start)}), 0, 1), state_type));
  }
  return outputs;
}

// Turns each pair (a, b) of the leading features into (a cos - b sin, a sin + b cos).
Values RotaryEmbedding(Emitter& e, const Op& op) {
  const Value input = op.Input(0);
  const bool joined = input.rank() == 3;
  const int64_t heads = joined ? HeadCount(op, "num_heads") : 0;
  const Value x = joined ? e.ReshapeAxes(input, 2, 3, {heads, input.size(2) / heads}) : input;
  const auto table = [&](int i) {
    return e.Unsqueeze(op.Has(3) ? e.Gather(op.Input(i), NeverFromEnd(op.Input(3), op.Input(i))) : op.Input(i),
                       {joined ? 2 : 1});
  };
  const Value width = op.Flag("rotary_embedding_dim")
                          ? e.Cast(Positive(op, "rotary_embedding_dim", x.dim(3).max()), DType::kInt64)
                          : x.size(3);
  const bool interleaved = op.Flag("interleaved");
  const Value a = interleaved ? e.Slice(x, 3, 0, width, 2) : e.Slice(x, 3, 0, width / 2);
  const Value b = interleaved ? e.Slice(x, 3, 1, width, 2) : e.Slice(x, 3, width / 2, width);
  Values parts = {a * table(1) - b * table(2), a * table(2) + b * table(1)};
  if (interleaved) parts = e.MergeAxes(e.Concat({e.Unsqueeze(parts[0], {4}), e.Unsqueeze(parts[1], {4})}, 4), 3);
  const Value rest = e.Slice(x, 3, width);
  if (op.Flag("rotary_embedding_dim") && !rest.dim(3).Is(0)) parts.push_back(rest);
  return e.Reshape(e.Concat(parts, 3), e.ShapeOf(input));
}

}  // namespace

void AddAttentionRules(RuleRegistry& rules) {
  rules.Add("Attention", "softmax", Attention)
      .ComputeInFloat32()
      .Sample("(T[b,4,s,8] q, T[b,2,s,8] k, T[b,2,s,4] v) => (y) { y = Attention<is_causal = 1>(q, k, v) }")
      .Sample(R"((T[b,3,16] q, T[b,3,8] k, T[b,3,8] v, T[3,5] mask, T[b,2,2,4] pk, T[b,2,2,4] pv) => (y, nk, nv) {
        y, nk, nv = Attention<q_num_heads = 4, kv_num_heads = 2, scale = 0.3>(q, k, v, mask, pk, pv) })");
  rules.Add("ai.onnx.preview.FlexAttention", "softmax", FlexAttention)
      .ComputeInFloat32()
      .Sample("(T[b,4,s,8] q, T[b,2,5,8] k, T[b,2,5,4] v) => (y) { y = ai.onnx.preview.FlexAttention(q, k, v) }");
  AddIteratingRules(rules, "LinearAttention", LinearAttention, false)
      .Sample(R"((T[b,3,8] q, T[b,3,4] k, T[b,3,6] v) => (y, state) {
        y, state = LinearAttention<q_num_heads = 4, kv_num_heads = 2, update_rule = "linear">(q, k, v) })");
  rules.Add("RotaryEmbedding", "pairs", RotaryEmbedding)
      .ComputeInFloat32()
      .Sample("(T[b,2,s,8] x, T[b,s,4] c, T[b,s,4] d) => (y) { y = RotaryEmbedding(x, c, d) }")
      .Sample(R"((T[b,s,16] x, T[b,s,2] c, T[b,s,2] d) => (y) {
        y = RotaryEmbedding<num_heads = 2, interleaved = 1, rotary_embedding_dim = 4>(x, c, d) })");
}

}  // namespace opexpand::inline internal
