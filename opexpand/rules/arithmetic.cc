// Elementwise arithmetic and elementary functions.
#include <cmath>
#include <numbers>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {
namespace {

// From here on x * x + 1 rounds to x * x in every float type, and asinh(x) and acosh(x) are log(2x).
constexpr double kHuge = 1e9;

Value Pairwise(Emitter& e, std::string_view op, const Values& inputs) {
  Value result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) result = e.Emit(op, {result, inputs[i]});
  return result;
}

Value ExtremeBySelection(Emitter&, const Op& op) {
  Value best = op.Input(0);
  for (size_t i = 1; i < op.Inputs().size(); ++i) {
    const Value x = op.Input(i);
    const Value wins = op.name() == "Max" ? best < x : x < best;
    best = Select(IsFloat(x.dtype()) ? wins || x != x : wins, x, best);
  }
  return best;
}

Value ExtremePairwise(Emitter& e, const Op& op) {
  if (op.Inputs().size() == 2) Decline("it has two inputs already");
  return Pairwise(e, op.name(), op.Inputs());
}

Value Clip(Emitter& e, const Op& op) {
  const Value raised = op.Has(1) ? e.Max(op.Input(0), op.Input(1)) : op.Input(0);
  return op.Has(2) ? e.Min(raised, op.Input(2)) : raised;
}

void AddExtremeRules(RuleRegistry& rules) {
  for (const char* name : {"Max", "Min"}) {
    rules.Add(name, "pairwise", ExtremePairwise)
        .Sample(Format("(T[n,3] a, T[3] b) => (y) {{ y = {}(a, b) }}", name))
        .Sample(Format("(T[n,3] a, T[3] b, T[n,1] c) => (y) {{ y = {}(a, b, c) }}", name));
    rules.Add(name, "select", ExtremeBySelection);
  }

  rules.Add("Min", "through-max", [](Emitter& e, const Op& op) {
    if (op.Inputs().size() != 2) Decline("it has {} inputs, not 2", op.Inputs().size());
    const Value a = op.Input(0);
    const Value b = op.Input(1);
    return IsFloat(a.dtype()) ? -e.Max(-a, -b) : a + b - e.Max(a, b);
  });

  rules.Add("Clip", "min-max", Clip)
      .Sample("(T[n,3] x, T low, T high) => (y) { y = Clip(x, low, high) }")
      .Sample(R"((T[n,3] x, T high) => (y) { y = Clip(x, "", high) })");
}

Value Round(Emitter& e, const Op& op) {
  const Value below = e.Floor(op.Input(0));
  const Value fraction = op.Input(0) - below;
  const Value odd = 2 * e.Floor(0.5 * below) < below;
  return e.Where(fraction > 0.5 || (fraction == 0.5 && odd), below + 1, below);
}

void AddSignAndRoundingRules(RuleRegistry& rules) {
  rules.Add("Neg", "multiply", [](Emitter&, const Op& op) { return op.Input(0) * -1; });

  rules.Add("Abs", "max", [](Emitter& e, const Op& op) {
    const Value x = op.Input(0);
    return IsUnsigned(x.dtype()) ? x : e.Max(x, 0 - x);
  });

  rules.Add("Sign", "select", [](Emitter& e, const Op& op) {
    const Value x = AsCommonType(op.Input(0));
    if (IsUnsigned(op.Input(0).dtype())) return e.CastLike(x != 0, op.Input(0));
    return e.CastLike(e.Where(x > 0, 1, e.Where(x < 0, -1, x)), op.Input(0));  // NaN stays.
  });

  rules.Add("Ceil", "floor", [](Emitter& e, const Op& op) { return -e.Floor(-op.Input(0)); });
  rules.Add("Floor", "ceil", [](Emitter& e, const Op& op) { return -e.Ceil(-op.Input(0)); });

  rules.Add("Round", "half-to-even", Round)
      .Sample("# x = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, -0.7, 3.2]\n(T[9] x) => (y) { y = Round(x) }");
}

// Square and multiply. Above exponent 63 only the bases 0, 1 and -1 don't overflow, and only parity matters to them.
Value IntegerPower(Emitter& e, Value base, Value exponent) {
  const Value magnitude = e.Abs(exponent);
  const Value bounded = e.Min(magnitude, 62 + magnitude % 2);
  Value result = e.CastLike(1, base);
  Value square = base;
  for (int bit = 1; bit < 64; bit *= 2, square = square * square) {
    result = result * e.Where(bounded / bit % 2 == 1, square, 1);
  }
  return e.Where(exponent < 0 && e.Abs(base) != 1, 0, result);
}

Value PowOneType(Emitter& e, const Op& op) {
  const Value base = op.Input(0);
  const Value exponent = op.Input(1);
  if (IsInteger(base.dtype()) && IsInteger(exponent.dtype())) {
    return IntegerPower(e, base, e.Cast(exponent, DType::kInt64));
  }
  if (base.dtype() == exponent.dtype()) Decline("base and exponent have one type already");
  const bool narrow = base.dtype() == DType::kFloat32 && exponent.dtype() != DType::kFloat64;
  const DType work = narrow ? DType::kFloat32 : DType::kFloat64;
  return e.CastLike(e.Pow(e.Cast(base, work), e.Cast(exponent, work)), base);
}

Value PowProduct(Emitter& e, const Op& op) {
  constexpr int kMostFactors = 8;
  const double n = op.Input(1).number();
  const bool inverts = n < 0 && IsFloat(op.Input(0).dtype());
  const double count = inverts ? -n : n;
  if (count != std::floor(count) || count < 1 || count > kMostFactors) {
    Decline("the exponent is {}, not 1 to {}", n, kMostFactors);
  }
  const Values factors(static_cast<size_t>(count), inverts ? 1 / op.Input(0) : op.Input(0));
  return e.Expand(Pairwise(e, "Mul", factors), e.ShapeOf(op.Input(1)));
}

Value ModQuotient(Emitter&, const Op& op) {
  const Value b = op.Input(1);
  if (IsFloat(b.dtype())) Decline("the operands are floats");
  const Value rest = op.Input(0) - op.Input(0) / b * b;
  if (op.Flag("fmod") || IsUnsigned(b.dtype())) return rest;
  return Select((rest < 0 && b > 0) || (rest > 0 && b < 0), rest + b, rest);
}

// Older opsets have only the remainder with the dividend's sign for floats.
Value ModThroughTruncation(Emitter& e, const Op& op) {
  const Value b = op.Input(1);
  if (!IsFloat(b.dtype()) || op.Flag("fmod")) Decline("it is not fmod = 0 on floats");
  const Value rest = e.Emit("Mod", op.Inputs(), {{"fmod", 1}});
  const Value zero = e.Where(b < 0, e.CastLike(-1, b), 1) * 0.0;
  return e.Where(rest == 0, zero, e.Where((rest < 0 && b > 0) || (rest > 0 && b < 0), rest + b, rest));
}

Value ModFloor(Emitter& e, const Op& op) {
  if (!IsFloat(op.Input(0).dtype()) || !op.Flag("fmod")) Decline("it is not fmod on floats");
  const Value a = e.Abs(op.Input(0));
  const Value b = e.Abs(op.Input(1));
  const Value rest = e.Where(a < b, a, a - e.Floor(a / b) * b);
  return e.Where(op.Input(0) < 0, -rest, rest);
}

void AddPowerRules(RuleRegistry& rules) {
  rules.Add("Pow", "one-type", PowOneType)
      .ComputeInFloat32()
      .Sample("# n = [0, 1, 2, 5]\n(T[m,4] x, int64[4] n) => (y) { y = Pow(x, n) }")
      .Sample("(T[n,4] x) => (y) <float three = {3}> { y = Pow(x, three) }");

  rules.Add("Pow", "product", PowProduct)
      .ComputeInFloat32()
      .Sample("# x = [2, -0.5, 3]\n(float[3] x) => (y) <float n = {-3}> { y = Pow(x, n) }");

  rules.Add("Reciprocal", "divide", [](Emitter&, const Op& op) { return 1 / op.Input(0); });

  rules.Add("Mod", "quotient", ModQuotient)
      .Sample("# b = [3, 1, 7]\n(T[n,3] a, T[3] b) => (y) { y = Mod<fmod = 1>(a, b) }")
      .Sample("# b = [3, -2, -7]\n(int32[n,3] a, int32[3] b) => (y) { y = Mod(a, b) }");

  rules.Add("Mod", "truncated", ModThroughTruncation)
      .ComputeInFloat32()
      .Sample(
          "# opset = 28\n# a = [5.5, -5.5, 5.5, -4]\n# b = [2, 2, -2, -2]\n# y = [1.5, 0.5, -0.5, 0]\n(float[4] a, "
          "float[4] b) => (y) { y = Mod(a, b) }");
  rules.Add("Mod", "floor", ModFloor)
      .ComputeInFloat32()
      .Approximate("the remainder loses the digits that the quotient takes");
}

// erf(x) = tanh(x p(x^2)), with p a weighted least-squares fit on [0, 4], beyond which erf rounds to 1 in float32.
Value ErfThroughTanh(Emitter& e, const Op& op) {
  if (op.Input(0).dtype() != DType::kFloat32) Decline("the polynomial is only as exact as float32");
  const Value x = e.Clip(op.Input(0), -4, 4);
  Value polynomial = e.CastLike(1.41045798e-07, x);
  for (const double coefficient :
       {-5.65527040e-06, 8.75604027e-05, -6.19591898e-04, -1.92030599e-04, 1.02769124e-01, 1.12837927}) {
    polynomial = polynomial * (x * x) + coefficient;
  }
  return e.Tanh(x * polynomial);
}

// atan(x) = 2 atan(x / (1 + sqrt(1 + x^2))) three times over brings x below 0.2, where five Taylor terms are enough.
Value AtanByHalving(Emitter& e, const Op& op) {
  if (op.Input(0).dtype() != DType::kFloat32) Decline("the series is only as exact as float32");
  Value x = e.Clip(op.Input(0), -kHuge, kHuge);
  for (int i = 0; i < 3; ++i) x = x / (1 + e.Sqrt(1 + x * x));
  const Value s = x * x;
  return 8 * x * (1 - s * (1.0 / 3 - s * (1.0 / 5 - s * (1.0 / 7 - s * (1.0 / 9)))));
}

// By half the angle, so that nothing is infinite at 1.
Value Asin(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  return 2 * e.Atan(x / (1 + e.Sqrt((1 - x) * (1 + x))));
}

Value Acos(Emitter& e, const Op& op) { return 2 * e.Atan(e.Sqrt((1 - op.Input(0)) / (1 + op.Input(0)))); }

void AddCircularRules(RuleRegistry& rules) {
  rules.Add("Tan", "ratio", [](Emitter& e, const Op& op) { return e.Sin(op.Input(0)) / e.Cos(op.Input(0)); })
      .ComputeInFloat32();

  rules.Add("Asin", "atan", Asin).ComputeInFloat32();

  rules.Add("Acos", "atan", Acos).ComputeInFloat32();

  rules.Add("Atan", "halving", AtanByHalving).ComputeInFloat32();
}

// exp(x) itself would overflow before cosh(x) does.
Value Cosh(Emitter& e, const Op& op) {
  const Value root = e.Exp(0.5 * e.Abs(op.Input(0)));
  return 0.5 * root * root + 0.5 / (root * root);
}

// A difference of exponentials would cancel near 0.
Value Sinh(Emitter& e, const Op& op) { return e.Tanh(op.Input(0)) * e.Emit("Cosh", {op.Input(0)}); }

Value Asinh(Emitter& e, const Op& op) {
  const Value x = e.Abs(op.Input(0));
  const Value y = e.Where(x > kHuge, e.Log(x) + std::numbers::ln2, Log1p(x + x * x / (1 + e.Sqrt(1 + x * x))));
  return e.Where(op.Input(0) < 0, -y, y);
}

Value Acosh(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  return e.Where(x > kHuge, e.Log(x) + std::numbers::ln2, Log1p(x - 1 + e.Sqrt(x - 1) * e.Sqrt(x + 1)));
}

void AddHyperbolicRules(RuleRegistry& rules) {
  rules.Add("Cosh", "exp", Cosh).ComputeInFloat32();

  rules.Add("Sinh", "tanh-cosh", Sinh).ComputeInFloat32();

  rules.Add("Asinh", "log1p", Asinh).ComputeInFloat32();

  rules.Add("Acosh", "log1p", Acosh).ComputeInFloat32();

  rules.Add("Atanh", "log1p", [](Emitter&, const Op& op) { return 0.5 * (Log1p(op.Input(0)) - Log1p(-op.Input(0))); })
      .ComputeInFloat32();
}

Value LogOfOnePlus(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  return e.Where(x != 0 && x != kInfinity, Log1p(x), x);
}

void AddNearZeroRules(RuleRegistry& rules) {
  rules.Add("Expm1", "tanh", [](Emitter&, const Op& op) { return Expm1(op.Input(0)); })
      .ComputeInFloat32()
      .Sample("# x = [0, 1, -Infinity]\n# y = [0, 1.7182818, -1]\n(float[3] x) => (y) { y = Expm1(x) }");
  rules.Add("Log1p", "corrected", LogOfOnePlus)
      .ComputeInFloat32()
      .Sample(
          "# x = [0, 1, -1, Infinity]\n# y = [0, 0.6931472, -Infinity, Infinity]\n(float[4] x) => (y) { y = Log1p(x) "
          "}");
}

// An integer factor keeps an integer product exact.
Value Scaled(Value x, float factor) {
  if (factor == 1) return x;
  const bool whole = factor == std::floor(factor) && std::abs(factor) < kHuge;
  if (IsInteger(x.dtype()) && !whole) return x.emitter().Cast(x, DType::kFloat64) * factor;
  return whole ? x * static_cast<int64_t>(factor) : x * factor;
}

Value Gemm(Emitter& e, const Op& op) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const Value x = op.Input(index);

    if (!op.Flag(transposed)) return x;
    if (!x.shape().has_rank() && (index == 1 || !op.Flag("any_rank"))) return e.Transpose(x, {1, 0});
    return x.rank() == 1 ? x : e.SwapAxes(x, -2, -1);
  };
  const Value product = Scaled(e.MatMul(matrix(0, "transA"), matrix(1, "transB")), op.Float("alpha"));
  const bool has_bias = op.Has(2) && op.Float("beta") != 0;
  return e.CastLike(has_bias ? product + Scaled(op.Input(2), op.Float("beta")) : product, op.Input(0));
}

Value CastLike(Emitter& e, const Op& op) {
  return e.Emit("Cast", {op.Input(0)}, Attributes(op.attributes()).Set("to", op.Input(1).dtype()));
}

}  // namespace

void AddArithmeticRules(RuleRegistry& rules) {
  rules.Add("CastLike", "cast", CastLike).Sample("(T[n,3] x, float[1] like) => (y) { y = CastLike(x, like) }");

  rules.Add("Sum", "pairwise", [](Emitter& e, const Op& op) { return Pairwise(e, "Add", op.Inputs()); })
      .ComputeInFloat32()
      .Sample("(T[n,3] a, T[3] b, T[n,1] c) => (y) { y = Sum(a, b, c) }");

  rules.Add("Mean", "sum", [](Emitter& e, const Op& op) { return e.Emit("Sum", op.Inputs()) / op.Inputs().size(); })
      .ComputeInFloat32()
      .Sample("(T[n,3] a, T[3] b, T[n,1] c) => (y) { y = Mean(a, b, c) }");

  rules.Add("Gemm", "matmul", Gemm)
      .ComputeInFloat32()
      .Sample("(T[n,3] a, T[3,4] b) => (y) { y = Gemm(a, b) }")
      .Sample(
          "(T[3,n] a, T[4,3] b, T[4] c) => (y) {"
          " y = Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 3.0>(a, b, c) }");

  rules.Add("Erf", "tanh", ErfThroughTanh).ComputeInFloat32();
  AddExtremeRules(rules);
  AddSignAndRoundingRules(rules);
  AddPowerRules(rules);
  AddCircularRules(rules);
  AddHyperbolicRules(rules);
  AddNearZeroRules(rules);
}

}  // namespace opexpand::inline internal
