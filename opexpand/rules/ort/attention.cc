// ONNX Runtime's attention ops, but for GroupQueryAttention, and its rotary embeddings.
#include <algorithm>

#include "opexpand/rules/attention_core.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

using attention::HeadCount;
using attention::SplitHeads;

// Which keys a mask lets through: it holds lengths, then perhaps starts, for each row; or a flag for each key.
Value VisibleKeys(Emitter& e, Value mask, Value scores) {
  if (mask.rank() == 2 || mask.rank() == 3) return e.Unsqueeze(mask, mask.rank() == 2 ? Ints{1, 2} : Ints{1}) > 0;
  if (mask.rank() != 1) Decline("has a mask of rank {}", mask.rank());
  const Value batch = scores.size(0);
  const Value keys = attention::KeyPositions(scores);
  if (ProvablyEqual(mask.dim(0), scores.dim(0))) return keys < e.Unsqueeze(mask, {1, 2, 3});
  if (mask.dim(0).is_static() && scores.dim(0).is_static() && !mask.dim(0).Is(2 * scores.static_size(0))) {
    Decline("has a mask of {} entries for {} rows", mask.dim(0), scores.dim(0));
  }
  // The padding stands in for starts that are not given.
  const Value both = e.Unsqueeze(e.Pad(mask, 0, 0, batch), {1, 2, 3});
  return keys < e.Slice(both, 0, 0, batch) && keys >= e.Slice(both, 0, batch, 2 * batch);
}

// The scores that enter the softmax. A masked key gets a large negative bias, not an infinite one. Under a causal
// mask, query i sees the keys up to i + offset.
Value Logits(Emitter& e, const Op& op, Value q, Value k, Value mask, Value bias, Operand offset) {
  const Value scores = attention::Scores(q, k, op.Float("scale"));
  Value masks =
      mask.present() ? attention::Bias(VisibleKeys(e, mask, scores), scores, op.Float("mask_filter_value")) : Value();
  if (op.Flag("unidirectional")) masks = Plus(masks, attention::CausalBias(scores, offset));
  return Plus(scores, Plus(masks, bias));
}

// `projected` has the queries, keys and values side by side.
Values AttendProjected(Emitter& e, const Op& op, Value projected, Value mask, Value past, Value bias) {
  if (op.Flag("do_rotary") || op.Flag("past_present_share_buffer")) {
    Decline("has do_rotary or past_present_share_buffer");
  }
  const int64_t third = op.Input(1).static_size(1) / 3;
  const Ints sizes = op.IntListOr("qkv_hidden_sizes", {third, third, third});
  if (sizes.size() != 3) ThrowInvalid("qkv_hidden_sizes has {} entries, not 3", sizes.size());
  const Values qkv = e.EmitMany("Split", {projected, e.List(sizes)}, {{"axis", 2}}, 3);
  const auto cached = [&](int i) {
    return attention::Append(past.present() ? e.Gather(past, i) : Value(),
                             SplitHeads(qkv[1 + i], HeadCount(op, "num_heads")));
  };
  const Value q = SplitHeads(qkv[0], HeadCount(op, "num_heads"));
  const Value k = cached(0);
  const Value v = cached(1);
  const Value logits = Logits(e, op, q, k, mask, bias, past.present() ? Operand(past.size(3)) : 0);
  return {attention::JoinHeads(attention::Mix(e.Softmax(logits), v)),
          op.Wants(1) ? e.Concat({e.Unsqueeze(k, {0}), e.Unsqueeze(v, {0})}, 0) : Value()};
}

Values Attention(Emitter& e, const Op& op) {
  return AttendProjected(e, op, Plus(e.MatMul(op.Input(0), op.Input(1)), op.Input(2)), op.Input(3), op.Input(4),
                         op.Input(5));
}

Values QAttention(Emitter& e, const Op& op) {
  const Value projected =
      e.Emit("com.microsoft.MatMulIntegerToFloat",
             {op.Input(0), op.Input(1), op.Input(3), op.Input(4), op.Input(6), op.Input(7), op.Input(2)});
  return AttendProjected(e, op, projected, op.Input(5), op.Input(8), Value());
}

Values MultiHeadAttention(Emitter& e, const Op& op) {
  if (op.Has(8) || op.Has(9)) {
    Decline("has past_sequence_length or cache_indirection, for beam search in a shared buffer");
  }
  if (op.Wants(3)) Decline("gives qk");
  // Q, K and V, or K and V, may come packed as [batch, tokens, heads, which, size].
  Values qkv = {op.Input(0), op.Input(1), op.Input(2)};
  const int first_packed = op.Input(0).rank() == 5 ? 0 : op.Input(1).rank() == 5 ? 1 : 3;
  for (int i = first_packed; i < 3; ++i) qkv[i] = e.MergeAxes(e.Gather(op.Input(first_packed), i - first_packed, 3), 2);
  for (int i = 0; i < 3; ++i) {
    if (qkv[i].rank() == 4) continue;  // Cached by cross attention, bias included.
    const Value begin = op.Input(0).rank() == 3 ? op.Input(0).size(2) * i : qkv[i].size(2) * i;
    qkv[i] = SplitHeads(op.Has(3) ? qkv[i] + e.Slice(op.Input(3), 0, begin, begin + qkv[i].size(2)) : qkv[i],
                        HeadCount(op, "num_heads"));
  }
  const Value k = attention::Append(op.Input(6), qkv[1]);
  const Value v = attention::Append(op.Input(7), qkv[2]);
  Operand offset = op.Has(6) ? Operand(op.Input(6).size(2)) : 0;
  if (!ProvablyEqual(qkv[0].dim(2), qkv[1].dim(2))) {
    // On ONNX Runtime's CPU the last query sees all keys, also where they are not its past.
    offset = e.Where(Iota(e, qkv[0].size(2), 1) == qkv[0].size(2) - 1, k.size(2), offset);
  }
  const Value logits = Logits(e, op, qkv[0], k, op.Input(4), op.Input(5), offset);
  if (op.Flag("unidirectional") && !qkv[0].dim(2).MayBe(1) && !MayBeEqual(qkv[0].dim(2), qkv[1].dim(2))) {
    Decline("is causal between {} queries and {} new keys, which leaves their alignment open", qkv[0].dim(2),
            qkv[1].dim(2));
  }
  return {attention::JoinHeads(attention::Mix(e.Softmax(logits), v)), k, v};
}

Values RotaryEmbedding(Emitter& e, const Op& op) {
  if (op.Float("scale") != 1 || op.Flag("is_packed_batching")) Decline("has a scale or packed batches");
  const Value x = op.Input(0);
  const int64_t width =
      op.Flag("rotary_embedding_dim") ? op.Int("rotary_embedding_dim") : 2 * op.Input(2).static_size(1);
  if (width <= 0) ThrowInvalid("rotates {} features", width);
  if (!op.Input(2).dim(1).MayBe(width / 2)) {
    Decline("has tables of another width than it rotates, which runtimes index differently");
  }
  Value positions = op.Input(1);
  // One number is the position of each row's first token.
  if (positions.rank() < 2) positions = e.Expand(positions + e.Range(0, x.size(-2)), {x.size(0), x.size(-2)});
  Attributes attributes = {{"interleaved", op.Int("interleaved")},
                           {"rotary_embedding_dim", op.Int("rotary_embedding_dim")}};
  if (x.rank() == 3) {
    attributes.Set("num_heads", op.Flag("rotary_embedding_dim") ? op.Int("num_heads") : x.static_size(2) / width);
  }

  return e.Emit("RotaryEmbedding", {x, op.Input(2), op.Input(3), positions}, attributes);
}

// Each frequency takes its angle from one of three positions: in time, in height or in width.
Values MRotaryEmbedding(Emitter& e, const Op& op) {
  if (op.Flag("is_packed_batching")) Decline("has packed batches");
  const Value x = op.Input(0);
  const Ints& sections = op.IntList("mrope_section");
  const int64_t half = op.Input(2).static_size(1);
  const auto fits = [&](int64_t section) { return section >= 0 && section <= half; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, fits) || sections[0] + sections[1] + sections[2] != half ||
      half == 0) {
    Decline("has the sections [{}] for tables of width {}", Join(sections, ","), half);
  }
  const Value index = e.Range(0, half);
  const auto is_of = [&](int stream) {
    return op.Flag("mrope_layout") ? index % 3 == stream && index < 3 * sections[stream]
                                   : index >= sections[0] + (stream - 1) * sections[1];
  };
  const auto table = [&](int input) {
    const auto rows = [&](int stream) {
      return e.Gather(op.Input(input), NeverFromEnd(e.Gather(op.Input(1), stream), op.Input(input)));
    };
    return e.Where(is_of(2), rows(2), e.Where(is_of(1), rows(1), rows(0))) * op.Float("scale");
  };
  Attributes attributes = {{"interleaved", op.Int("interleaved")},
                           {"rotary_embedding_dim", op.Int("rotary_embedding_dim")}};
  if (x.rank() == 3) attributes.Set("num_heads", HeadCount(op, "num_heads"));
  return e.Emit("RotaryEmbedding", {x, table(2), table(3)}, attributes);
}

OpSignature& WithRotaryParameters(OpSignature& signature) {
  return signature.Input("input")
      .Input("position_ids", "M")
      .Input("cos_cache")
      .Input("sin_cache")
      .Output("output")
      .Attr("interleaved", 0)
      .Attr("num_heads", 0)
      .Attr("rotary_embedding_dim", 0)
      .Attr("is_packed_batching", 0)
      .LooksUp(1, 2)
      .Attr("scale", 1.0)
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .Types("M", {DType::kInt64});
}

OpSignature& WithMaskAttributes(OpSignature& signature) {
  return signature.RequiredAttr("num_heads", AttributeKind::kInt)
      .Attr("scale", 0.0)
      .Attr("mask_filter_value", -10000.0)
      .Attr("unidirectional", 0)
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .Types("M", {DType::kInt32});
}

}  // namespace

void AddOrtAttentionRules(RuleRegistry& rules) {
  WithMaskAttributes(rules.Declare("com.microsoft.Attention"))
      .Input("input")
      .Input("weights")
      .OptionalInput("bias")
      .OptionalInput("mask_index", "M")
      .OptionalInput("past")
      .OptionalInput("attention_bias")
      .OptionalInput("past_sequence_length", "M")
      .Output("output")
      .OptionalOutput("present")
      .Attr("do_rotary", 0)
      .Attr("rotary_embedding_dim", 0)
      .Attr("past_present_share_buffer", 0)
      .OptionalAttr("qkv_hidden_sizes", AttributeKind::kInts);
  rules.Add("com.microsoft.Attention", "project", Attention)
      .ComputeInFloat32()
      .Sample(R"((T[b,s,6] x, T[6,24] w, T[24] c, T[2,b,2,3,4] past) => (y, present) {
        y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, c, "", past) })");

  WithMaskAttributes(rules.Declare("com.microsoft.QAttention"))
      .Input("input", "A")
      .Input("weight", "B")
      .Input("bias")
      .Input("input_scale")
      .Input("weight_scale")
      .OptionalInput("mask_index", "M")
      .OptionalInput("input_zero_point", "A")
      .OptionalInput("weight_zero_point", "B")
      .OptionalInput("past")
      .Output("output")
      .OptionalOutput("present")
      .Attr("do_rotary", 0)
      .Attr("past_present_share_buffer", 0)
      .MultipliesBytes(1, 7);
  rules.Add("com.microsoft.QAttention", "project", QAttention)
      .ComputeInFloat32()
      .Sample(R"((uint8[2,3,4] x, uint8[4,12] w, float[12] c, float[2,2,2,3,2] past) => (y, present)
        <float s = {0.01}, uint8 z = {128}, int32[2] ends = {6, 4}> {
        y, present = com.microsoft.QAttention<num_heads = 2, unidirectional = 1>(x, w, c, s, s, ends, z, z, past) })");

  WithMaskAttributes(rules.Declare("com.microsoft.MultiHeadAttention"))
      .Input("query")
      .OptionalInput("key")
      .OptionalInput("value")
      .OptionalInput("bias")
      .OptionalInput("key_padding_mask", "M")
      .OptionalInput("attention_bias")
      .OptionalInput("past_key")
      .OptionalInput("past_value")
      .OptionalInput("past_sequence_length", "M")
      .OptionalInput("cache_indirection", "M")
      .Output("output")
      .OptionalOutput("present_key")
      .OptionalOutput("present_value")
      .OptionalOutput("qk");
  rules.Add("com.microsoft.MultiHeadAttention", "softmax", MultiHeadAttention)
      .ComputeInFloat32()
      .Sample(R"((T[b,s,8] q, T[b,4,8] k, T[b,4,12] v, T[28] c, T[1,2,s,4] extra) => (y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, c, "", extra) })");

  WithRotaryParameters(rules.Declare("com.microsoft.MRotaryEmbedding"))
      .RequiredAttr("mrope_section", AttributeKind::kInts)
      .Attr("mrope_layout", 0);
  Rule& sections = rules.Add("com.microsoft.MRotaryEmbedding", "sections", MRotaryEmbedding).ComputeInFloat32();
  for (const int layout : {0, 1}) {
    sections.Sample(Format(R"((T[1,2,28] x, T[9,7] c, T[9,7] d) => (y) <int64[3,1,2] at = {{0, 1, 5, 2, 8, 3}}> {{
        y = com.microsoft.MRotaryEmbedding<mrope_section = [4, 2, 1], mrope_layout = {}, scale = 0.5, num_heads = 2>(
          x, at, c, d) }})",
                           layout));
  }

  WithRotaryParameters(rules.Declare("com.microsoft.RotaryEmbedding"));
  rules.Add("com.microsoft.RotaryEmbedding", "standard", RotaryEmbedding)
      .Sample(R"((T[b,3,16] x, T[9,4] c, T[9,4] d) => (y) <int64[1] first = {2}> {
        y = com.microsoft.RotaryEmbedding(x, first, c, d) })");
}

}  // namespace opexpand::inline internal
