// The gates that ONNX Runtime has for hybrid language models.
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

constexpr DTypeSet kNarrowFloats = kFloatTypes - DTypeSet{DType::kFloat64};

// The last axis holds several groups, each as long as the scale.
Value GatedRmsNorm(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Value width = InputOfRank(op, 1, 1).size(0);
  const Value groups = e.ReshapeAxes(x, x.rank() - 1, x.rank(), {x.size(-1) / width, width});
  const Value normal = e.Emit("RMSNormalization", {groups, op.Input(1)}, {{"epsilon", op.Float("epsilon")}});
  const bool is_plain = Choice(op, "activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return e.Reshape(normal, e.ShapeOf(x)) * e.Emit(is_plain ? "Sigmoid" : "Swish", {op.Input(2)});
}

Value GatedAdd(Emitter& e, const Op& op) {
  return op.Input(0) + op.Input(1) * (op.Has(3) ? e.Sigmoid(e.MatMul(op.Input(2), op.Input(3))) : op.Input(2));
}

Value ScaledSilu(Emitter& e, const Op& op) {
  return e.Emit("Swish",
                {op.Input(0) * (op.Has(1) ? Operand(e.CastLike(op.Input(1), op.Input(0))) : op.Float("alpha"))});
}

Values LinearAttentionGate(Emitter& e, const Op& op) {
  return {op.Input(2) * e.Softplus(op.Input(0) + op.Input(1)), op.Wants(1) ? e.Sigmoid(op.Input(3)) : Value()};
}

}  // namespace

void AddOrtGatedRules(RuleRegistry& rules) {
  const auto declare = [&](std::string_view op) -> OpSignature& {
    return rules.Declare(op).Types("T", kNarrowFloats).Traits({OpTrait::kRoundsNearOne});
  };
  declare("com.microsoft.GatedRMSNorm")
      .Input("X")
      .Input("scale")
      .Input("gate")
      .Output("Y")
      .Attr("activation", "silu")
      .Attr("epsilon", 1e-5);
  rules.Add("com.microsoft.GatedRMSNorm", "groups", GatedRmsNorm)
      .ComputeInFloat32()
      .Sample("(T[n,6] x, T[3] w, T[n,6] g) => (y) { y = com.microsoft.GatedRMSNorm(x, w, g) }");

  declare("com.microsoft.GatedAdd").Input("X").Input("Y").Input("gate").OptionalInput("gate_weight").Output("output");
  rules.Add("com.microsoft.GatedAdd", "formula", GatedAdd)
      .ComputeInFloat32()
      .Sample("(T[n,4] x, T[n,4] w, T[n,1] g) => (y) { y = com.microsoft.GatedAdd(x, w, g) }");

  declare("com.microsoft.ScaledSiLU")
      .Input("X")
      .OptionalInput("scale", "M")
      .Output("Y")
      .Types("M", kNarrowFloats)
      .Attr("alpha", 1.0);
  rules.Add("com.microsoft.ScaledSiLU", "swish", ScaledSilu)
      .ComputeInFloat32()
      .Sample("(T[n,4] x) => (y) { y = com.microsoft.ScaledSiLU<alpha = 0.5>(x) }")
      .Sample("(T[n,4] x, float s) => (y) { y = com.microsoft.ScaledSiLU<alpha = 0.5>(x, s) }");

  declare("com.microsoft.LinearAttentionGate")
      .Input("a")
      .Input("dt_bias", "F")
      .Input("decay_scale", "F")
      .OptionalInput("b")
      .Output("decay")
      .OptionalOutput("beta")
      .Types("F", {DType::kFloat32});
  rules.Add("com.microsoft.LinearAttentionGate", "formula", LinearAttentionGate)
      .ComputeInFloat32()
      .Sample(R"((T[n,2,3] a, float[3] c, float[3] s, T[n,2,3] b) => (decay, beta) {
        decay, beta = com.microsoft.LinearAttentionGate(a, c, s, b) })");
}

}  // namespace opexpand::inline internal
