// The ops that ONNX Runtime's optimiser fuses from a few standard ones.
#include "opexpand/expander/rule.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

OpSignature& DeclareFloatOp(RuleRegistry& rules, std::string_view op) {
  return rules.Declare(op).Types("T", kFloatTypes);
}

void AddActivations(RuleRegistry& rules) {
  const auto declare = [&](std::string_view op) -> OpSignature& {
    return DeclareFloatOp(rules, op).Traits({OpTrait::kRoundsNearOne});
  };
  declare("com.microsoft.Gelu").Input("X").Output("Y");
  rules.Add("com.microsoft.Gelu", "standard", [](Emitter& e, const Op& op) { return e.Emit("Gelu", {op.Input(0)}); });

  declare("com.microsoft.FastGelu").Input("X").OptionalInput("bias").Output("Y");
  rules
      .Add("com.microsoft.FastGelu", "standard",
           [](Emitter& e, const Op& op) {
             return e.Emit("Gelu", {Plus(op.Input(0), op.Input(1))}, {{"approximate", "tanh"}});
           })
      .Sample("(T[n,5] x, T[5] b) => (y) { y = com.microsoft.FastGelu(x, b) }");

  declare("com.microsoft.BiasGelu").Input("A").Input("B").Output("C");
  rules
      .Add("com.microsoft.BiasGelu", "standard",
           [](Emitter& e, const Op& op) { return e.Emit("Gelu", {op.Input(0) + op.Input(1)}); })
      .Sample("(T[n,5] x, T[5] b) => (y) { y = com.microsoft.BiasGelu(x, b) }");

  declare("com.microsoft.QuickGelu").Input("X").Output("Y").Attr("alpha", 1.702);
  rules.Add("com.microsoft.QuickGelu", "swish",
            [](Emitter& e, const Op& op) { return e.Emit("Swish", {op.Input(0)}, {{"alpha", op.Float("alpha")}}); });

  declare("com.microsoft.BiasSplitGelu").Input("X").Input("bias").Output("Y");
  rules
      .Add("com.microsoft.BiasSplitGelu", "gate",
           [](Emitter& e, const Op& op) {
             const Value x = op.Input(0) + op.Input(1);
             return e.Slice(x, -1, 0, x.size(-1) / 2) * e.Emit("Gelu", {e.Slice(x, -1, x.size(-1) / 2, x.size(-1))});
           })
      .ComputeInFloat32()
      .Sample(
          "# x = [[[1, -2, 0.5, 2]]]\n# b = [1, 0, 0.5, -3]\n# y = [[[1.6826895, 0.3173105]]]\n"
          "(T[1,1,4] x, T[4] b) => (y) { y = com.microsoft.BiasSplitGelu(x, b) }");
}

// 1 / sqrt(mean(x²) + epsilon), which ONNX's RMSNormalization does not give out.
Value InverseRms(Emitter& e, Value x, int64_t axis, float epsilon) {
  const Value wide = e.Cast(x, DType::kFloat32);
  return 1 / e.Sqrt(e.ReduceMean(wide * wide, AxesFrom(axis, x)) + epsilon);
}

OpSignature& DeclareSkipOp(RuleRegistry& rules, std::string_view op) {
  return DeclareFloatOp(rules, op)
      .Input("input")
      .Input("skip")
      .Input("gamma")
      .Output("output")
      .OptionalOutput("mean", "U")
      .OptionalOutput("inv_std_var", "U")
      .OptionalOutput("input_skip_bias_sum")
      .Types("U", {DType::kFloat32})
      .Attr("epsilon", 1e-12);
}

// Rows are widened after they are gathered, so that 16-bit tables stay 16-bit.
Values EmbedLayerNormalization(Emitter& e, const Op& op) {
  const Value ids = op.Input(0);
  const DType dtype = op.Input(2).dtype();
  const auto rows = [&](int table, Value indices) {
    return e.Cast(e.Gather(op.Input(table), indices), IsHalf(dtype) ? DType::kFloat32 : dtype);
  };
  const auto given = [&](int table, int input) { return rows(table, NeverFromEnd(op.Input(input), op.Input(table))); };
  Value sum = given(2, 0) + (op.Has(8) ? given(3, 8) : rows(3, e.Range(0, ids.size(1))));
  if (op.Has(1)) sum = sum + given(4, 1);
  const Value y = e.Emit("LayerNormalization", {sum, op.Input(5), op.Input(6)}, {{"epsilon", op.Float("epsilon")}});
  const Value lengths = op.Has(7) ? e.ReduceSum(e.Cast(op.Input(7) == 1, DType::kInt32), {1}, false)
                                  : e.Full({ids.size(0)}, 0, DType::kInt32);
  return {e.Cast(y, dtype), lengths, e.Cast(sum, dtype)};
}

// Five tables of codes, from input 2 on, have their scales and then their zero points from input 8 on.
Values QEmbedLayerNormalization(Emitter& e, const Op& op) {
  Values inputs = {op.Input(0), op.Input(1)};
  for (size_t table = 0; table < 5; ++table) {
    const Values operands = {op.Input(2 + table), op.Input(8 + table), op.Input(13 + table)};
    inputs.push_back(operands[0].present() ? e.Emit("DequantizeLinear", operands) : Value());
  }
  inputs.push_back(op.Input(7));
  return e.EmitMany("com.microsoft.EmbedLayerNormalization", inputs, op.attributes(), 2);
}

void AddQuantizedEmbedding(RuleRegistry& rules) {
  OpSignature& op =
      rules.Declare("com.microsoft.QEmbedLayerNormalization").Input("input_ids", "I").OptionalInput("segment_ids", "I");
  const auto add_for_tables = [&](const std::string& suffix, const char* group) {
    for (const std::string table : {"word_embedding", "position_embedding", "segment_embedding", "gamma", "beta"}) {
      op.Input(table + suffix, group, table == "segment_embedding" ? Arity::kOptional : Arity::kRequired);
    }
  };
  add_for_tables("_quant", "Q");
  op.OptionalInput("mask", "I");
  add_for_tables("_scale", "T");
  add_for_tables("_zero_point", "Q");
  op.Output("layernorm_out").Output("mask_index_out", "I").Types("T", {DType::kFloat32}).Types("I", {DType::kInt32});
  op.Attr("epsilon", 1e-12).LooksUp(0, 2).LooksUp(1, 4);
  rules.Add(op.name, "dequantize", QEmbedLayerNormalization)
      .Sample(R"((uint8[7,4] words, uint8[5,4] places, uint8[2,4] parts, uint8[4] w, uint8[4] c) => (y, lengths)
        <int32[2,3] ids = {6, 0, 2, 1, 1, 5}, int32[2,3] flags = {1, 1, 0, 1, 0, 0}, float s = {0.01}, float t = {0.03},
         uint8 z = {120}, uint8 u = {3}> {
        y, lengths = com.microsoft.QEmbedLayerNormalization(
          ids, flags, words, places, parts, w, c, flags, s, t, s, t, s, z, u, u, z, z) })");
}

void AddNormalizations(RuleRegistry& rules) {
  // It sits in the default domain, though ONNX does not define it.
  DeclareFloatOp(rules, "SimplifiedLayerNormalization")
      .Input("X")
      .Input("scale", "V")
      .Output("Y", "V")
      .OptionalOutput("inv_std_var", "U")
      .Types("V", kFloatTypes)
      .Types("U", {DType::kFloat32})
      .Attr("axis", -1)
      .Attr("epsilon", 1e-5)
      .Attr("stash_type", 1);
  rules
      .Add("SimplifiedLayerNormalization", "rms",
           [](Emitter& e, const Op& op) -> Values {
             return {e.Emit("RMSNormalization", op.Inputs(), op.attributes()),
                     op.Wants(1) ? InverseRms(e, op.Input(0), op.Int("axis"), op.Float("epsilon")) : Value()};
           })
      .Sample("(T[n,5] x, T[5] w) => (y) { y = SimplifiedLayerNormalization(x, w) }");
  // For ONNX Runtime below opset 23. ONNX's checker rejects the result, so a target has to ask for it.
  Rule& simplified = rules.Add("RMSNormalization", "simplified", [](Emitter& e, const Op& op) {
    return e.Emit("SimplifiedLayerNormalization", op.Inputs(), op.attributes());
  });
  simplified.Priority(-1).only_if_preferred = true;

  DeclareSkipOp(rules, "com.microsoft.SkipLayerNormalization").OptionalInput("beta").OptionalInput("bias");
  rules
      .Add("com.microsoft.SkipLayerNormalization", "add",
           [](Emitter& e, const Op& op) {
             const Value sum = Plus(op.Input(0) + op.Input(1), op.Input(4));
             Values outputs = e.EmitMany("LayerNormalization", {sum, op.Input(2), op.Input(3)},
                                         {{"epsilon", op.Float("epsilon")}}, op.Wants(1) || op.Wants(2) ? 3 : 1);
             outputs.resize(3);
             outputs.push_back(sum);
             return outputs;
           })
      .ComputeInFloat32()
      .Sample(R"((T[b,3,5] x, T[1,3,5] s, T[5] w, T[5] c, T[5] d) => (y, sum) {
        y, "", "", sum = com.microsoft.SkipLayerNormalization(x, s, w, c, d) })");

  DeclareSkipOp(rules, "com.microsoft.SkipSimplifiedLayerNormalization").OptionalInput("bias");
  rules
      .Add("com.microsoft.SkipSimplifiedLayerNormalization", "add",
           [](Emitter& e, const Op& op) -> Values {
             const Value sum = Plus(op.Input(0) + op.Input(1), op.Input(3));
             return {e.Emit("RMSNormalization", {sum, op.Input(2)}, {{"epsilon", op.Float("epsilon")}}), Value(),
                     op.Wants(2) ? InverseRms(e, sum, -1, op.Float("epsilon")) : Value(), sum};
           })
      .ComputeInFloat32()
      .Sample(R"((T[b,3,5] x, T[b,3,5] s, T[5] w, T[5] d) => (y, sum) {
        y, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(x, s, w, d) })");

  DeclareFloatOp(rules, "com.microsoft.EmbedLayerNormalization")
      .Input("input_ids", "I")
      .OptionalInput("segment_ids", "I")
      .Input("word_embedding")
      .Input("position_embedding")
      .OptionalInput("segment_embedding")
      .Input("gamma")
      .Input("beta")
      .OptionalInput("mask", "I")
      .OptionalInput("position_ids", "I")
      .Output("output")
      .OptionalOutput("mask_index", "I")
      .OptionalOutput("embedding_sum")
      .Types("I", {DType::kInt32})
      .Attr("epsilon", 1e-12)
      .OptionalAttr("mask_index_type", AttributeKind::kInt)
      .LooksUp(0, 2)
      .LooksUp(1, 4)
      .LooksUp(8, 3);
  rules.Add("com.microsoft.EmbedLayerNormalization", "gather", EmbedLayerNormalization)
      .Sample(R"((T[7,4] words, T[5,4] places, T[2,4] parts, T[4] w, T[4] c) => (y, lengths, sum)
        <int32[2,3] ids = {6, 0, 2, 1, 1, 5}, int32[2,3] flags = {1, 1, 0, 1, 0, 0}> {
        y, lengths, sum = com.microsoft.EmbedLayerNormalization(ids, flags, words, places, parts, w, c, flags) })");

  DeclareFloatOp(rules, "com.microsoft.GroupNorm")
      .Input("X")
      .Input("gamma", "M")
      .Input("beta", "M")
      .Output("Y")
      .Types("M", kFloatTypes)
      .RequiredAttr("groups", AttributeKind::kInt)
      .RequiredAttr("activation", AttributeKind::kInt)
      .Attr("channels_last", 1)
      .Attr("epsilon", 1e-5);
  rules
      .Add("com.microsoft.GroupNorm", "standard",
           [](Emitter& e, const Op& op) {
             const int64_t channels = op.Flag("channels_last") ? -1 : 1;
             const Value y =
                 e.Emit("GroupNormalization", {e.MoveAxis(op.Input(0), channels, 1), op.Input(1), op.Input(2)},
                        {{"num_groups", op.Int("groups")}, {"epsilon", op.Float("epsilon")}});
             return e.MoveAxis(op.Flag("activation") ? e.Emit("Swish", {y}) : y, 1, channels);
           })
      .ComputeInFloat32()
      .Sample(
          "# x = [[[[1, 10], [3, 30]]]]\n# w = [1, 2]\n# c = [0, 1]\n# y = [[[[-0.999995, -1], [0.999995, 3]]]]\n"
          "(T[1,1,2,2] x, T[2] w, T[2] c) => (y) { y = com.microsoft.GroupNorm<groups = 2, activation = 0>(x, w, c) }");
}

// A fused activation is named as its ONNX op.
Value Activate(Emitter& e, const Op& op, Value x, const Attributes& parameters) {
  const std::string& name = op.String("activation");
  if (name.empty()) return x;
  const auto signature = e.ops().Find(name);
  if (!signature || signature->inputs.size() != 1) Decline("has the activation '{}'", name);
  return e.Emit(name, {x}, parameters);
}

Attributes WithoutActivation(const Op& op) {
  Attributes attributes;
  for (const auto& [name, attribute] : op.attributes()) {
    if (!name.starts_with("activation")) attributes.Set(name, attribute);
  }
  return attributes;
}

void AddProducts(RuleRegistry& rules) {
  DeclareFloatOp(rules, "com.microsoft.FusedMatMul")
      .Input("A")
      .Input("B")
      .Output("Y")
      .Attr("alpha", 1.0)
      .Attr("transA", 0)
      .Attr("transB", 0)
      .Attr("transBatchA", 0)
      .Attr("transBatchB", 0);
  rules
      .Add("com.microsoft.FusedMatMul", "transposes",
           [](Emitter& e, const Op& op) {
             const auto operand = [&](int i, const char* batch_last, const char* transposed) {
               const Value x = op.Flag(batch_last) ? e.MoveAxis(op.Input(i), 0, -2) : op.Input(i);
               return op.Flag(transposed) && x.rank() > 1 ? e.SwapAxes(x, -1, -2) : x;
             };
             return e.MatMul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
                    op.Float("alpha");
           })
      .ComputeInFloat32()
      .Sample(R"((T[4,2,3] a, T[2,n,4] b) => (y) {
        y = com.microsoft.FusedMatMul<alpha = 0.5, transBatchA = 1, transA = 1, transB = 1>(a, b) })");

  DeclareFloatOp(rules, "com.microsoft.FusedGemm")
      .Input("A")
      .Input("B")
      .OptionalInput("C")
      .Output("Y")
      .Attr("alpha", 1.0)
      .Attr("beta", 1.0)
      .Attr("transA", 0)
      .Attr("transB", 0)
      .Attr("activation", "")
      .OptionalAttr("activation_alpha", AttributeKind::kFloat)
      .OptionalAttr("activation_beta", AttributeKind::kFloat)
      .OptionalAttr("activation_gamma", AttributeKind::kFloat);
  rules
      .Add("com.microsoft.FusedGemm", "activate",
           [](Emitter& e, const Op& op) {
             Attributes parameters;
             for (const auto& [name, attribute] : op.attributes()) {
               if (name.starts_with("activation_")) parameters.Set(name.substr(name.find('_') + 1), attribute);
             }
             return Activate(e, op, e.Emit("Gemm", op.Inputs(), WithoutActivation(op)), parameters);
           })
      .Sample(R"((T[n,3] a, T[4,3] b, T[4] c) => (y) {
        y = com.microsoft.FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.2>(a, b, c) })");

  OpSignature& conv = DeclareFloatOp(rules, "com.microsoft.FusedConv")
                          .Input("X")
                          .Input("W")
                          .OptionalInput("B")
                          .OptionalInput("Z")
                          .Output("Y");
  conv.attributes = rules.ops().Get("Conv")->attributes;
  conv.Attr("activation", "").Attr("activation_params", Floats{});
  rules
      .Add("com.microsoft.FusedConv", "activate",
           [](Emitter& e, const Op& op) {
             const Value y =
                 Plus(e.Emit("Conv", {op.Input(0), op.Input(1), op.Input(2)}, WithoutActivation(op)), op.Input(3));
             const Floats& numbers = op.FloatList("activation_params");
             if (op.String("activation") == "Clip" && numbers.size() == 2) return e.Clip(y, numbers[0], numbers[1]);
             Attributes parameters;
             for (size_t i = 0; i < numbers.size(); ++i) parameters.Set(i == 0 ? "alpha" : "beta", numbers[i]);
             return Activate(e, op, y, parameters);
           })
      .Sample(R"((T[n,2,5,5] x, T[3,2,3,3] w, T[3] b, T[n,3,3,3] z) => (y) {
        y = com.microsoft.FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w, b, z) })");
}

}  // namespace

void AddOrtFusedRules(RuleRegistry& rules) {
  AddActivations(rules);
  AddNormalizations(rules);
  AddQuantizedEmbedding(rules);
  AddProducts(rules);
}

}  // namespace opexpand::inline internal
