// Activation functions, and the Softmax family.
#include <numbers>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

Value Leaky(Value x, Operand slope) { return Select(x < 0, x * slope, x); }

Value PRelu(Emitter&, const Op& op) {
  return IsUnsigned(op.Input(0).dtype()) ? op.Input(0) : Leaky(op.Input(0), op.Input(1));
}

Value PReluByParts(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  return IsUnsigned(x.dtype()) ? x : e.Relu(x) + op.Input(1) * e.Min(x, 0);
}

Value ThresholdedRelu(Emitter& e, const Op& op) { return e.Where(op.Input(0) > op.Float("alpha"), op.Input(0), 0); }

Value Shrink(Emitter& e, const Op& op) {
  const Value x = IsFloat(op.Input(0).dtype()) ? op.Input(0) : e.Cast(op.Input(0), DType::kFloat64);
  const float bias = op.Float("bias");
  const float limit = op.Float("lambd");
  return e.CastLike(e.Where(x < -limit, x + bias, e.Where(x > limit, x - bias, 0)), op.Input(0));
}

Value HardSigmoid(Emitter& e, const Op& op) { return e.Clip(op.Input(0) * op.Float("alpha") + op.Float("beta"), 0, 1); }

void AddPiecewiseRules(RuleRegistry& rules) {
  rules.Add("Relu", "max", [](Emitter& e, const Op& op) { return e.Max(op.Input(0), 0); });

  rules.Add("LeakyRelu", "select", [](Emitter&, const Op& op) { return Leaky(op.Input(0), op.Float("alpha")); })
      .ComputeInFloat32();

  rules.Add("PRelu", "select", PRelu).Sample("(T[n,3,4] x, T[3,1] slope) => (y) { y = PRelu(x, slope) }");

  rules.Add("PRelu", "relu", PReluByParts).ComputeInFloat32();

  rules.Add("ThresholdedRelu", "select", ThresholdedRelu).ComputeInFloat32();

  rules.Add("Shrink", "select", Shrink)
      .ComputeInFloat32()
      .Sample("(T[n,5] x) => (y) { y = Shrink<bias = 1.0, lambd = 1.5>(x) }");

  rules.Add("HardSigmoid", "clip", HardSigmoid).ComputeInFloat32();

  rules.Add("HardSwish", "gate", [](Emitter& e, const Op& op) {
    return op.Input(0) * e.Emit("HardSigmoid", {op.Input(0)}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
  });
}

Value Swish(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  return x * e.Sigmoid(op.Float("alpha") == 1 ? x : x * op.Float("alpha"));
}

Value Gelu(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  if (Choice(op, "approximate", {"none", "tanh"}) == "none") {
    return 0.5 * x * (1 + e.Erf(x * (1 / std::numbers::sqrt2)));
  }

  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + e.Tanh(x * (x * x * (0.044715 * kSlope) + kSlope)));
}

// As PyTorch exports it, which is the order that importers fuse.
Value GeluAsExported(Emitter& e, const Op& op) {
  if (op.String("approximate") != "none") Decline("it is not the form with Erf");
  return op.Input(0) * (e.Erf(op.Input(0) / std::numbers::sqrt2) + 1) * 0.5;
}

// log(1 + exp(x)), with an exponent that is never positive.
Value Softplus(Emitter& e, const Op& op) { return e.Relu(op.Input(0)) + Log1p(e.Exp(-e.Abs(op.Input(0)))); }

// exp(x) - 1 = 2t / (1 - t) for t = tanh(x / 2), in which nothing cancels while x <= 0.
Value Elu(Emitter& e, const Op& op) {
  const Value t = e.Tanh(0.5 * e.Min(op.Input(0), 0));
  return e.Relu(op.Input(0)) + 2.0 * op.Float("alpha") * t / (1 - t);
}

Value Selu(Emitter& e, const Op& op) {
  return op.Float("gamma") * e.Emit("Elu", {op.Input(0)}, {{"alpha", op.Float("alpha")}});
}

Value Celu(Emitter& e, const Op& op) {
  const float alpha = op.Float("alpha");
  if (alpha == 0) ThrowInvalid("alpha is 0");
  return e.Relu(op.Input(0)) + alpha * Expm1(e.Min(op.Input(0), 0) / alpha);
}

// For backends whose Exp gives anything at all beyond float32's range.
Value BoundedSigmoid(Emitter& e, const Op& op) {
  constexpr double kWidestExponent = 87;
  if (op.Input(0).dtype() == DType::kFloat64) Decline("float64 has smaller results");
  const Value x = e.Clip(op.Input(0), -kWidestExponent, kWidestExponent);
  return e.Exp(e.Min(x, 0)) / (1 + e.Exp(-e.Abs(x)));
}

void AddSmoothRules(RuleRegistry& rules) {
  rules.Add("Sigmoid", "exp", [](Emitter& e, const Op& op) { return 1 / (1 + e.Exp(-op.Input(0))); })
      .ComputeInFloat32();

  rules.Add("Sigmoid", "bounded-exp", BoundedSigmoid).ComputeInFloat32();

  rules.Add("Swish", "gate", Swish)
      .ComputeInFloat32()
      .Sample("# opset = 24\n(T[n,5] x) => (y) { y = Swish<alpha = 1.5>(x) }");

  rules.Add("Gelu", "formula", Gelu)
      .ComputeInFloat32()
      .Sample("(T[n,5] x) => (y) { y = Gelu(x) }")
      .Sample(R"((T[n,5] x) => (y) { y = Gelu<approximate = "tanh">(x) })");
  rules.Add("Gelu", "as-exported", GeluAsExported).ComputeInFloat32();

  rules.Add("Softplus", "split", Softplus).ComputeInFloat32();

  rules.Add("Mish", "gate", [](Emitter& e, const Op& op) { return op.Input(0) * e.Tanh(e.Softplus(op.Input(0))); })
      .ComputeInFloat32();

  rules.Add("Softsign", "ratio", [](Emitter& e, const Op& op) { return op.Input(0) / (1 + e.Abs(op.Input(0))); })
      .ComputeInFloat32();

  rules.Add("Elu", "tanh", Elu).ComputeInFloat32().Sample("(T[n,5] x) => (y) { y = Elu<alpha = 2.0>(x) }");

  rules.Add("Selu", "elu", Selu).ComputeInFloat32();

  rules.Add("Celu", "expm1", Celu).ComputeInFloat32().Sample("(T[n,5] x) => (y) { y = Celu<alpha = 2.0>(x) }");
}

// The activation of the first input, with the op's attributes, times the second.
RuleBody Gated(const char* activation) {
  return [activation](Emitter& e, const Op& op) {
    if (!Both(op.Input(0).shape(), op.Input(1).shape())) {
      ThrowInvalid("the inputs have shapes {} and {}, which must be the same", op.Input(0).shape(),
                   op.Input(1).shape());
    }
    return e.Emit(activation, {op.Input(0)}, op.attributes()) * op.Input(1);
  };
}

void AddGatedRules(RuleRegistry& rules) {
  rules.Add("SwiGLU", "gate", Gated("Swish"))
      .ComputeInFloat32()
      .Sample("(T[n,5] a, T[n,5] b) => (y) { y = SwiGLU<alpha = 1.5>(a, b) }");
  rules.Add("GeGLU", "gate", Gated("Gelu"))
      .ComputeInFloat32()
      .Sample(
          "# a = [1, -1]\n# b = [2, 3]\n# y = [1.6826895, -0.4759658]\n(float[2] a, float[2] b) => (y) { y = GeGLU(a, "
          "b) }");
}

Ints SoftmaxAxes(const Op& op) {
  return op.Flag("flatten") ? AxesFrom(op.Int("axis"), op.Input(0)) : Ints{op.Int("axis")};
}

// The same op over one last axis, which every opset can spell.
Value OnLastAxis(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t axis = NormalizeAxis(op.Int("axis"), x.rank());
  const auto apply = [&](Value rows) { return e.Emit(op.name(), {rows}, {{"axis", -1}}); };
  if (op.Flag("flatten")) return e.Reshape(apply(e.MergeAxes(x, axis)), e.ShapeOf(x));
  if (axis == x.rank() - 1) Decline("the axis is the last already");
  return e.SwapAxes(apply(e.SwapAxes(x, axis, -1)), axis, -1);
}

Value Softmax(Emitter& e, const Op& op) {
  const Ints axes = SoftmaxAxes(op);
  const Value weights = e.Exp(op.Input(0) - e.ReduceMax(op.Input(0), axes));
  return weights * (1 / e.ReduceSum(weights, axes));
}

// Importers fuse the usual order back into their op.
RuleBody LogSoftmax(bool in_usual_order) {
  return [=](Emitter& e, const Op& op) {
    const Ints axes = SoftmaxAxes(op);
    const Value shifted = op.Input(0) - e.ReduceMax(op.Input(0), axes);
    const Value logarithm = e.Log(e.ReduceSum(e.Exp(shifted), axes));
    return in_usual_order ? shifted - logarithm : -logarithm + shifted;
  };
}

void AddSoftmaxRules(RuleRegistry& rules) {
  for (const char* name : {"Softmax", "LogSoftmax", "Hardmax"}) {
    rules.Add(name, "last-axis", OnLastAxis)
        .KeepsOp()
        .Sample(Format("(T[n,5] x) => (y) {{ y = {}(x) }}", name))
        .Sample(Format("(T[n,3,4] x) => (y) {{ y = {}<axis = 1>(x) }}", name))
        .Sample(Format("# opset = 11\n(T[n,3,4] x) => (y) {{ y = {}(x) }}", name));
  }
  rules.Add("Softmax", "shifted", Softmax).ComputeInFloat32();
  rules.Add("LogSoftmax", "shifted", LogSoftmax(true)).ComputeInFloat32();
  rules.Add("LogSoftmax", "negated", LogSoftmax(false)).ComputeInFloat32();
  rules.Add("Hardmax", "argmax", [](Emitter& e, const Op& op) {
    if (op.Flag("flatten")) return OnLastAxis(e, op);
    const Value x = op.Input(0);
    if (x.dim(op.Int("axis")).Is(0)) return x;
    // ArgMax takes no empty axis.
    const Value padded = x.dim(op.Int("axis")).MayBe(0) ? e.Pad(x, op.Int("axis"), 0, 1, -kInfinity) : x;
    return e.CastLike(PositionsAlong(x, op.Int("axis")) == e.ArgMax(padded, op.Int("axis")), x);
  });
}

Values Dropout(Emitter& e, const Op& op) {
  const auto is_zero = [](Value x) { return x.is_constant() && x.number() == 0; };
  if (op.Has(2) && !is_zero(op.Input(2)) && !is_zero(op.Input(1))) Decline("it is random while training_mode is true");
  return {op.Input(0), op.Wants(1) ? e.Full(e.ShapeOf(op.Input(0)), true, DType::kBool) : Value()};
}

}  // namespace

void AddActivationRules(RuleRegistry& rules) {
  AddPiecewiseRules(rules);
  AddSmoothRules(rules);
  AddGatedRules(rules);
  AddSoftmaxRules(rules);
  rules.Add("Dropout", "inference", Dropout).Sample("(T[n,3] x) => (y, mask) { y, mask = Dropout(x) }");
}

}  // namespace opexpand::inline internal
