// Comparisons, logic and bitwise ops.
#include <algorithm>
#include <bit>
#include <cmath>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

Value AsNumber(Value flag) { return flag.emitter().Cast(flag, DType::kFloat32); }

Value IsNaN(Emitter& e, const Op& op) {
  const Value x = IsCompute(op.Input(0).dtype()) ? op.Input(0) : e.Cast(op.Input(0), DType::kFloat32);
  return x != x;
}

Value IsInf(Emitter& e, const Op& op) {
  const Value x = IsCompute(op.Input(0).dtype()) ? op.Input(0) : e.Cast(op.Input(0), DType::kFloat32);
  if (op.Flag("detect_positive")) return (op.Flag("detect_negative") ? e.Abs(x) : x) == kInfinity;
  return op.Flag("detect_negative") ? x == -kInfinity : x < x;
}

// The larger of the two differs from `a` just where a < b.
Value LessThroughMax(Emitter& e, const Op& op) {
  return e.Cast(e.Max(op.Input(0), op.Input(1)) - op.Input(0), DType::kBool);
}

Value IntegerLessThroughMax(Emitter& e, const Op& op) {
  if (!IsInteger(op.Input(0).dtype())) Decline("the operands are not integers");
  return LessThroughMax(e, op);
}

Value EqualByDifference(Emitter& e, const Op& op) {
  if (!IsFloat(op.Input(0).dtype())) Decline("the operands are not floats");
  const auto is_infinite = [](double each) { return std::isinf(each); };
  if (op.Input(1).is_constant() && std::ranges::any_of(op.Input(1).constant().ToDoubles(), is_infinite)) {
    Decline("the second input holds an infinity");
  }
  return !e.Cast(op.Input(0) - op.Input(1), DType::kBool);
}

void AddComparisonRules(RuleRegistry& rules) {
  rules.Add("Greater", "swapped", [](Emitter&, const Op& op) { return op.Input(1) < op.Input(0); });
  rules.Add("Less", "swapped", [](Emitter& e, const Op& op) { return e.Emit("Greater", {op.Input(1), op.Input(0)}); });
  rules.Add("Less", "integer-max", IntegerLessThroughMax);
  rules.Add("Less", "max", LessThroughMax).Approximate("it may be wrong if a side is NaN or the left is infinite");
  rules.Add("GreaterOrEqual", "swapped", [](Emitter&, const Op& op) { return op.Input(1) <= op.Input(0); });

  rules.Add("LessOrEqual", "less", [](Emitter&, const Op& op) {
    const Value a = op.Input(0);
    const Value b = op.Input(1);
    return IsFloat(a.dtype()) ? a < b || a == b : !(b < a);  // NaN is neither above nor below.
  });

  rules.Add("Equal", "ordered", [](Emitter&, const Op& op) {
    const Value a = AsCommonType(op.Input(0));
    const Value b = AsCommonType(op.Input(1));
    return a.SameAs(op.Input(0)) ? a <= b && b <= a : a == b;
  });

  rules.Add("Equal", "difference", EqualByDifference).Assumes("it takes two equal infinities to differ");

  rules.Add("IsNaN", "unequal", IsNaN)
      .ComputeInFloat32()
      .Sample("# x = [1, NaN, Infinity, -0.0]\n(T[4] x) => (y) { y = IsNaN(x) }");

  rules.Add("IsInf", "equal", IsInf)
      .ComputeInFloat32()
      .Sample("# x = [1, NaN, Infinity, -Infinity]\n(T[4] x) => (y) { y = IsInf(x) }")
      .Sample("# x = [1, NaN, Infinity, -Infinity]\n(T[4] x) => (y) { y = IsInf<detect_positive = 0>(x) }");
}

Value WhereArithmetic(Emitter& e, const Op& op) {
  if (IsFloat(op.Input(1).dtype())) Decline("0 times an infinity or a NaN is not 0");
  const Value yes = AsCommonType(op.Input(1));
  const Value chosen = e.CastLike(op.Input(0), yes);
  return e.CastLike(chosen * yes + (1 - chosen) * AsCommonType(op.Input(2)), op.Input(1));
}

Value WhereByGating(Emitter& e, const Op& op) {
  if (!IsFloat(op.Input(1).dtype())) Decline("the operands are not floats");
  const Value gate = (e.CastLike(op.Input(0), op.Input(1)) - 0.5) * kInfinity;
  const bool is_mask = op.Input(2).is_constant() && op.Input(2).rank() == 0 && op.Input(2).number() == -kInfinity;
  return is_mask ? e.Min(op.Input(1), gate) : e.Max(e.Min(op.Input(1), gate), e.Min(op.Input(2), -gate));
}

Value WhereMinMax(Emitter& e, const Op& op) {
  if (!IsFloat(op.Input(1).dtype())) Decline("the operands are not floats");
  for (const size_t side : {1, 2}) {
    const auto is_nan = [](double each) { return std::isnan(each); };
    if (!op.Input(side).is_constant() || std::ranges::any_of(op.Input(side).constant().ToDoubles(), is_nan)) {
      Decline("a NaN on the side that is not chosen would show through");
    }
  }
  return WhereByGating(e, op);
}

Value WhereByGathering(Emitter& e, const Op& op) {
  const auto like = [&](size_t input, Value other) { return e.Expand(op.Input(input), e.ShapeOf(other)); };
  const Value condition = e.Expand(like(0, op.Input(1)), e.ShapeOf(op.Input(2)));
  const Value sides = e.Concat({e.Unsqueeze(like(2, condition), {0}), e.Unsqueeze(like(1, condition), {0})}, 0);
  return e.Squeeze(e.GatherElements(sides, e.Unsqueeze(e.Cast(condition, DType::kInt64), {0}), 0), {0});
}

void AddBooleanRules(RuleRegistry& rules) {
  rules.Add("Xor", "unequal", [](Emitter&, const Op& op) { return op.Input(0) != op.Input(1); });

  rules.Add("Not", "arithmetic",
            [](Emitter& e, const Op& op) { return e.Cast(1 - AsNumber(op.Input(0)), DType::kBool); });
  rules.Add("And", "arithmetic", [](Emitter& e, const Op& op) {
    return e.Cast(AsNumber(op.Input(0)) * AsNumber(op.Input(1)), DType::kBool);
  });
  rules.Add("Or", "arithmetic", [](Emitter& e, const Op& op) {
    return e.Cast(AsNumber(op.Input(0)) + AsNumber(op.Input(1)), DType::kBool);
  });

  rules.Add("Where", "arithmetic", WhereArithmetic)
      .Sample("(bool[n,1] c, T[n,3] a, T[3] b) => (y) { y = Where(c, a, b) }");

  rules.Add("Where", "min-max", WhereMinMax)
      .Sample("(bool[n,2] c) => (y) <float a = {-1e9}, float[2] b = {0, 2}> { y = Where(c, a, b) }")
      .Sample("(bool[n,2] c) => (y) <float a = {0}, float b = {-inf}> { y = Where(c, a, b) }");
  rules.Add("Where", "gather", WhereByGathering);
  rules.Add("Where", "gated", WhereByGating).Assumes("a NaN on the side that is not chosen shows through");
}

// Four bits at a time, looked up in a table. Floor division yields the digits of the two's complement.
Value AndByDigits(Emitter& e, const Op& op) {
  constexpr int64_t kBase = 16;
  const DType dtype = op.Input(0).dtype();
  Value a = AsCommonType(op.Input(0));
  Value b = AsCommonType(op.Input(1));
  Ints table;
  for (int64_t i = 0; i < kBase * kBase; ++i) table.push_back((i / kBase) & (i % kBase));
  const Value pairs = e.Constant(Tensor::FromInts(a.dtype(), {kBase * kBase}, table));
  Value result;
  for (int shift = 0; shift < BitWidth(dtype); shift += 4) {
    Value digit = e.Gather(pairs, a % kBase * kBase + b % kBase);
    const bool holds_sign = shift + 4 == BitWidth(dtype) && (IsSigned(dtype) || dtype == DType::kUInt64);
    if (holds_sign) digit = digit - digit / (kBase / 2) * kBase;
    result = shift == 0 ? digit : result + digit * (int64_t{1} << shift);
    a = (a - a % kBase) / kBase;
    b = (b - b % kBase) / kBase;
  }
  return e.Cast(result, dtype);
}

// Products wrap around. The complement of a negative number is not negative, and shifts right as it does.
Value ShiftSigned(Emitter& e, const Op& op) {
  const int width = BitWidth(op.Input(0).dtype());
  const Value x = AsCommonType(op.Input(0));
  const Value amount = AsCommonType(op.Input(1));
  const auto power = [&](Value fits) {
    return e.Gather(e.Constant(Tensor::FromInts(x.dtype(), {width}, Powers(2, width))), e.Where(fits, amount, 0));
  };
  const bool left = op.String("direction") == "LEFT";
  const Value fits = amount > -1 && amount < (left ? width : width - 1);
  if (left) return e.CastLike(e.Where(fits, x * power(fits), 0), op.Input(0));
  const Value shifted = e.Where(fits, e.Where(x < 0, -1 - x, x) / power(fits), 0);
  return e.CastLike(e.Where(x < 0, -1 - shifted, shifted), op.Input(0));
}

Value ShiftByArithmetic(Emitter& e, const Op& op) {
  if (IsSigned(op.Input(0).dtype())) return ShiftSigned(e, op);
  const int width = BitWidth(op.Input(0).dtype());
  const std::string& direction = op.String("direction");

  if (width == 64) Decline("no signed type holds uint64");
  const Value x = AsCommonType(op.Input(0));
  const Ints powers = Powers(2, width + 1);
  const Value table = e.Constant(Tensor::FromInts(x.dtype(), {width + 1}, powers));
  const Value factor = e.Gather(table, e.Min(AsCommonType(op.Input(1)), width));
  return e.CastLike(direction == "LEFT" ? x % (powers.back() / factor) * factor : x / factor, op.Input(0));
}

Value BitwiseAndLowBits(Emitter& e, const Op& op) {
  if (op.Input(1).rank() != 0) Decline("the mask is not a scalar");
  const int64_t mask = op.Input(1).ints()[0];
  const bool is_low_bits = mask >= 0 && mask < (1 << 30) && std::has_single_bit(static_cast<uint64_t>(mask + 1));
  if (!is_low_bits) Decline("the mask is {}, not a run of low bits", mask);
  return e.CastLike(AsCommonType(op.Input(0)) % (mask + 1), op.Input(0));
}

// Or and Xor subtract the common bits before they add, so that nothing overflows.
void AddBitwiseRules(RuleRegistry& rules) {
  rules.Add("BitwiseNot", "subtract", [](Emitter& e, const Op& op) {
    return e.Constant(Tensor::FromInts(op.Input(0).dtype(), {}, {-1})) - op.Input(0);
  });

  rules.Add("BitwiseOr", "through-and",
            [](Emitter& e, const Op& op) { return op.Input(0) + (op.Input(1) - e.Emit("BitwiseAnd", op.Inputs())); });

  rules.Add("BitwiseXor", "through-and", [](Emitter& e, const Op& op) {
    const Value common = e.Emit("BitwiseAnd", op.Inputs());
    return (op.Input(0) - common) + (op.Input(1) - common);
  });

  rules.Add("BitwiseAnd", "low-bits", BitwiseAndLowBits)
      .Sample("(T[n,3] a, T[3] b) => (y) { y = BitwiseAnd(a, b) }")
      .Sample("(T[n,3] a) => (y) <T mask = {15}> { y = BitwiseAnd(a, mask) }");
  rules.Add("BitwiseAnd", "digits", AndByDigits);

  rules.Add("BitShift", "arithmetic", ShiftByArithmetic)
      .Sample(
          "# opset = 28\n# by = [0, 3, 7]\n(T[n,3] x, T[3] by) => (y) { y = BitShift<direction = \"LEFT\">(x, by) }")
      .Sample(
          "# opset = 28\n# by = [0, 1, 2]\n(T[n,3] x, T[3] by) => (y) { y = BitShift<direction = \"RIGHT\">(x, by) }");
}

}  // namespace

void AddLogicRules(RuleRegistry& rules) {
  AddComparisonRules(rules);
  AddBooleanRules(rules);
  AddBitwiseRules(rules);
}

}  // namespace opexpand::inline internal
