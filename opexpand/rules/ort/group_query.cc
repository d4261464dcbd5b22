// ONNX Runtime's GroupQueryAttention: causal attention over a cache that each row has filled to its own length.
#include <algorithm>

#include "opexpand/rules/attention_core.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/ort/cache_coding.h"

namespace opexpand::inline internal {
namespace {

using attention::HeadCount;

enum Input {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotal,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths
};

Values QueryKeyValue(Emitter& e, const Op& op) {
  const int64_t heads = HeadCount(op, "num_heads");
  const int64_t kv_heads = HeadCount(op, "kv_num_heads");
  if (op.Has(kKey)) {
    return {attention::SplitHeads(op.Input(kQuery), heads), attention::SplitHeads(op.Input(kKey), kv_heads),
            attention::SplitHeads(op.Input(kValue), kv_heads)};
  }
  const Value packed = attention::SplitHeads(op.Input(kQuery), heads + 2 * kv_heads);
  return e.EmitMany("Split", {packed, e.List({heads, kv_heads, kv_heads})}, {{"axis", 1}}, 3);
}

Value Normalize(Emitter& e, const Op& op, Value x, Input weight, std::string_view epsilon) {
  if (!op.Has(weight)) return x;
  return e.Emit("RMSNormalization", {x, op.Input(weight)},
                {{"epsilon", op.Float(op.HasAttr(epsilon) ? epsilon : "qk_norm_epsilon")}});
}

Value Rotate(Emitter& e, const Op& op, Value x, Value positions) {
  if (!op.Flag("do_rotary")) return x;
  return e.Emit(
      "RotaryEmbedding", {x, op.Input(kCos), op.Input(kSin), positions},
      {{"interleaved", op.Int("rotary_interleaved")}, {"rotary_embedding_dim", 2 * op.Input(kCos).static_size(1)}});
}

// Each row keeps its first `start` tokens and gains the new ones. The rest is cleared, since it may hold anything.
Value UpdateCache(Emitter& e, Value past, Value x, Value start, Value capacity) {
  if (!past.present()) return x;
  const Value kept = e.Where(e.Unsqueeze(e.Range(0, past.size(2)), {1}) < e.Unsqueeze(start, {1, 2, 3}), past, 0);
  return e.Emit("TensorScatter", {e.Pad(kept, 2, 0, capacity - past.size(2)), x, start}, {{"axis", 2}});
}

// How many of the first `length` tokens a sliding cache has evicted. It makes room for its whole slack at once.
Value Evicted(Emitter& e, const Op& op, Value length) {
  const Value capacity = op.Input(kPastKey).size(2);
  const Value slack = capacity - op.Int("local_window_size") + 1;
  return (e.Max(length - capacity, 0) + slack - 1) / slack * slack;
}

// A sliding cache after the step: `count` of the staged tokens, from `first` on, and then zeros.
Value Compacted(Emitter& e, Value staged, Value first, Value count, Value capacity) {
  const Value rows = e.Unsqueeze(e.Range(0, capacity), {1});
  const Value indices = e.Min(e.Unsqueeze(first, {1, 2, 3}) + rows, staged.size(2) - 1);
  const Value moved =
      e.GatherElements(staged, e.Expand(indices, {e.ShapeOf(staged, 0, 2), capacity, staged.size(3)}), 2);
  return e.Where(rows < e.Unsqueeze(count, {1, 2, 3}), moved, 0);
}

void CheckForm(const Op& op) {
  if (op.Wants(3)) Decline("gives output_qk");
  if (op.Has(kQueryNorm) != op.Has(kKeyNorm)) ThrowInvalid("it needs both q_norm_weight and k_norm_weight, or neither");
  const int64_t window = op.Int("local_window_size");
  if (!op.Flag("causal") && window >= 0) ThrowInvalid("it has a local window, but is not causal");
  if (!op.Flag("sliding_window_cache")) return;
  if (!op.Has(kPastKey) || window < 1 || op.Input(kPastKey).dim(2).max() < window) {
    ThrowInvalid("a sliding cache needs a local window, and room for it");
  }
  if (op.Has(kBias)) Decline("has an attention bias and a sliding cache");
}

// A sink is one more logit in the softmax, whose weight goes to no value.
Value Weights(Emitter& e, const Op& op, Value logits) {
  if (!op.Has(kSink) && op.Int("smooth_softmax") != 1) return e.Softmax(logits);
  const Value sink = op.Has(kSink) ? e.Unsqueeze(op.Input(kSink), {1, 2}) : e.CastLike(0, logits);
  return e.Slice(e.Softmax(e.Concat({logits, e.Expand(sink, {e.ShapeOf(logits, 0, 3), 1})}, 3)), 3, 0, logits.size(3));
}

// Whether inference shows that the cache is full in every row, so that the new tokens only go after it.
bool OnlyAppends(const Op& op) {
  if (!op.Has(kPastKey) || op.Has(kQueryLengths) || op.Flag("sliding_window_cache")) return false;
  const auto all_are = [&](Input input, const Dim& number) {
    const std::optional<Dims>& elements = op.Input(input).abstract().elements;
    return elements && std::ranges::all_of(*elements, [&](const Dim& each) { return ProvablyEqual(each, number); });
  };
  const Dim total = op.Input(kPastKey).dim(2) + op.Input(kQuery).dim(1);
  return all_are(kTotal, total) && all_are(kLastPositions, total - 1);
}

// `capacity` is how many tokens the caches hold while they are read.
Values Attend(Emitter& e, const Op& op, Value capacity) {
  CheckForm(op);
  Values qkv = QueryKeyValue(e, op);
  qkv[0] = Normalize(e, op, qkv[0], kQueryNorm, "q_norm_epsilon");
  qkv[1] = Normalize(e, op, qkv[1], kKeyNorm, "k_norm_epsilon");
  const Value tokens = qkv[0].size(2);
  // A first prompt starts at 0 in every row, and is padded at its end; later tokens end at the row's last position.
  const Value last = e.Cast(e.MergeAxes(op.Input(kLastPositions), 0), DType::kInt64);
  const Value is_prompt = e.Reshape(op.Input(kTotal), {}) == tokens;
  const bool slides = op.Flag("sliding_window_cache");
  const bool appends = OnlyAppends(op);
  const Value start = op.Has(kQueryLengths) ? last + 1 - op.Input(kQueryLengths)
                      : appends             ? last + 1 - tokens
                      : slides              ? e.Max(last + 1 - tokens, 0)
                                            : e.Where(is_prompt, 0, last + 1 - tokens);
  const Value positions = e.Unsqueeze(start, {1}) + e.Range(0, tokens);
  // Of a first prompt's position ids, ONNX Runtime reads only the first, and counts on from there.
  const Value ids = op.Input(kPositions);
  const Value angles = !ids.present()          ? positions
                       : op.Has(kQueryLengths) ? ids
                                               : e.Where(is_prompt, e.Gather(e.MergeAxes(ids, 0), 0) + positions, ids);

  // A layer that shares another's cache brings no keys, and finds those of its queries in there.
  const bool brings_keys = ProvablyEqual(qkv[1].dim(2), qkv[0].dim(2));
  if (slides && !brings_keys) Decline("shares a sliding cache");
  const Value evicted = slides ? Evicted(e, op, start) : Value();
  const Value kept = slides ? start - evicted : brings_keys ? start : start + (tokens - qkv[1].size(2));
  const Value key_angles = brings_keys ? angles : e.Slice(angles, 1, 0, qkv[1].size(2));
  const auto without_padding = [&](Value x) {
    return op.Has(kQueryLengths) ? e.Where(e.Unsqueeze(positions, {1, 3}) <= e.Unsqueeze(last, {1, 2, 3}), x, 0) : x;
  };
  const int64_t bits = op.IntOr("kv_cache_bit_width", 0);
  const CacheCoding keys(op.String("k_quant_type"), bits, op.Input(kPastKey), op.Input(kKeyScale), qkv[1].dtype());
  const CacheCoding values(op.String("v_quant_type"), bits, op.Input(kPastValue), op.Input(kValueScale),
                           qkv[2].dtype());
  const auto updated = [&](const CacheCoding& coding, Input past, Value x) {
    if (appends && brings_keys) return attention::Append(coding.Unpacked(op.Input(past)), coding.Encoded(x));
    return UpdateCache(e, coding.Unpacked(op.Input(past)), without_padding(coding.Encoded(x)), kept, capacity);
  };
  const Value k = updated(keys, kPastKey, Rotate(e, op, qkv[1], key_angles));
  const Value v = updated(values, kPastValue, qkv[2]);
  const Value scores = attention::SoftCap(
      attention::Scores(Rotate(e, op, qkv[0], angles), keys.Decoded(k), op.Float("scale")), op.Float("softcap"));
  const Value query = e.Unsqueeze(positions, {1, 3});
  const Value key = Plus(attention::KeyPositions(scores), slides ? e.Unsqueeze(evicted, {1, 2, 3}) : Value());
  // The padding at the end of a prompt sees only real tokens, and gives zeros if its window holds none.
  const Value newest = op.Flag("causal") ? e.Min(query, e.Unsqueeze(last, {1, 2, 3})) : e.Unsqueeze(last, {1, 2, 3});
  const int64_t window = op.Int("local_window_size");
  Value bias = attention::Bias(window >= 0 ? key < newest + 1 && query - key < window : key < newest + 1, scores);
  if (op.Has(kBias)) bias = bias + e.Pad(op.Input(kBias), 3, 0, scores.size(3) - op.Input(kBias).size(3));
  const Value mixed = without_padding(attention::Mix(Weights(e, op, scores + bias), values.Decoded(v)));
  const Value y = attention::JoinHeads(window >= 0 ? e.Where(query - newest < window, mixed, 0) : mixed);
  if (!slides) return {y, keys.Packed(k), values.Packed(v)};
  const Value gone = Evicted(e, op, last + 1);
  const auto compacted = [&](Value staged) {
    return Compacted(e, staged, gone - evicted, last + 1 - gone, op.Input(kPastKey).size(2));
  };
  return {y, keys.Packed(compacted(k)), values.Packed(compacted(v))};
}

}  // namespace

void AddOrtGroupQueryRules(RuleRegistry& rules) {
  constexpr std::string_view kOp = "com.microsoft.GroupQueryAttention";
  rules.Declare(kOp)
      .Input("query")
      .OptionalInput("key")
      .OptionalInput("value")
      .OptionalInput("past_key", "C")
      .OptionalInput("past_value", "C")
      .Input("seqlens_k", "M")
      .Input("total_sequence_length", "M")
      .OptionalInput("cos_cache")
      .OptionalInput("sin_cache")
      .OptionalInput("position_ids", "P")
      .OptionalInput("attention_bias")
      .OptionalInput("head_sink")
      .OptionalInput("k_scale", "S")
      .OptionalInput("v_scale", "S")
      .OptionalInput("q_norm_weight")
      .OptionalInput("k_norm_weight")
      .OptionalInput("query_seqlens", "M")
      .Output("output")
      .OptionalOutput("present_key", "C")
      .OptionalOutput("present_value", "C")
      .OptionalOutput("output_qk")
      .RequiredAttr("num_heads", AttributeKind::kInt)
      .RequiredAttr("kv_num_heads", AttributeKind::kInt)
      .Attr("scale", 0.0)
      .Attr("softcap", 0.0)
      .Attr("local_window_size", -1)
      .Attr("do_rotary", 0)
      .Attr("rotary_interleaved", 0)
      .Attr("smooth_softmax", -1)
      .Attr("qk_output", 0)
      .Attr("causal", 1)
      .Attr("sliding_window_cache", 0)
      .Attr("qk_norm_epsilon", 1e-6)
      .OptionalAttr("q_norm_epsilon", AttributeKind::kFloat)
      .OptionalAttr("k_norm_epsilon", AttributeKind::kFloat)
      .Attr("k_quant_type", "NONE")
      .Attr("v_quant_type", "NONE")
      .OptionalAttr("kv_cache_bit_width", AttributeKind::kInt)
      .Types("T", kFloatTypes)
      .Types("M", {DType::kInt32})
      .Types("P", {DType::kInt64});

  // The caches grow to total_sequence_length, unless they have room already.
  rules
      .Add(kOp, "any-cache",
           [](Emitter& e, const Op& op) {
             if (!op.Has(kPastKey)) return Attend(e, op, Value());
             const Value size = op.Input(kPastKey).size(2);
             if (op.Flag("sliding_window_cache") || (!op.Wants(1) && !op.Wants(2))) {
               return Attend(e, op, size + op.Input(kQuery).size(1));
             }
             return Attend(e, op, e.Max(size, e.Reshape(op.Input(kTotal), {})));
           })
      .ComputeInFloat32()
      .Sample(R"((T[2,1,32] q, T[2,1,16] k, T[2,1,16] v, T[2,2,6,8] pk, T[2,2,6,8] pv) => (y, nk, nv)
        <int32[2] last = {2, 4}, int32 total = {5}> {
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, v, pk, pv, last, total) })");

  // For backends with static shapes, where a cache can't grow with an input. A write past its end is out of range.
  rules
      .Add(kOp, "fixed-size-cache",
           [](Emitter& e, const Op& op) {
             if (op.Flag("sliding_window_cache")) Decline("has a sliding cache, which never grows");
             if (op.Input(kPastKey).static_size(2) < op.Input(kQuery).static_size(1)) {
               Decline("has no room in its cache");
             }
             if (op.Input(kTotal).is_constant() && op.Input(kTotal).number() > op.Input(kPastKey).static_size(2)) {
               Decline("outgrows its cache");
             }
             return Attend(e, op, op.Input(kPastKey).size(2));
           })
      .ComputeInFloat32();
}

}  // namespace opexpand::inline internal
