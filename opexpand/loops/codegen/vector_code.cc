#include "opexpand/loops/codegen/vector_code.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <span>

#include "opexpand/loops/tiles/coefficients.h"
namespace opexpand::tiles {
namespace {

using enum VectorOp;
using Value = VectorValue;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class T>
int IndexOrAppend(std::vector<T>& list, const T& item) {
  const auto index = std::ranges::find(list, item) - list.begin();
  if (index == std::ssize(list)) list.push_back(item);
  return static_cast<int>(index);
}

// Writes one body. Each formula rounds as its twin in tiles/lane_*-inl.h does.
class Translator {
 public:
  Translator(const Chain& chain, VectorCode& code, bool is_careful, bool keeps_blocks)
      : chain_(chain),
        code_(code),
        body_(is_careful ? code.careful : code.quick),
        is_careful_(is_careful),
        keeps_blocks_(keeps_blocks) {}

  bool Run() {
    Value v = chain_.source ? Load(*chain_.source) : Value();
    for (const ChainStep& step : chain_.steps) {
      v = Step(step, v);
      if (v.kind == Value::kNone) return false;
    }
    body_.insert(body_.end(), postponed_.begin(), postponed_.end());
    return true;
  }

 private:
  Value Emit(VectorOp op, Value a, Value b = {}, Value c = {}) {
    body_.push_back({op, {a, b, c}});
    return {Value::kResult, static_cast<int>(body_.size()) - 1};
  }
  Value Shift(VectorOp op, Value a, int bits) {
    const Value result = Emit(op, a);
    body_.back().number = bits;
    return result;
  }
  Value Bits(uint32_t bits) { return {Value::kConstant, IndexOrAppend(code_.constants, bits)}; }
  Value Float(float number) { return Bits(std::bit_cast<uint32_t>(number)); }
  Value Memory(const Operand& operand) { return {Value::kMemory, IndexOrAppend(code_.memories, operand)}; }

  Value Read(const Operand& operand) {
    if (operand.is_block && keeps_blocks_) return blocks_.at(operand.place);
    return operand.is_splat() ? Value{Value::kSplat, IndexOrAppend(code_.splats, operand)} : Memory(operand);
  }
  Value Load(const Operand& operand) {
    const Value value = Read(operand);
    return value.kind == Value::kResult ? value : Emit(kMove, value);
  }
  void Store(VectorOp op, Value value, const ChainStep& step) {
    if (op == kStore && step.a.is_block && keeps_blocks_) {
      blocks_[step.a.place] = value;
      return;
    }
    Emit(op, value, Memory(step.a));
    body_.back().streams = step.streams && !is_careful_;
  }
  // After the last guard, so that a vector which is done again counts once.
  void Reduce(VectorOp op, Value value) { postponed_.push_back({op, {value}, static_cast<int>(postponed_.size())}); }

  Value Select(Value mask, Value yes, Value no) { return Emit(kXor, Emit(kAnd, mask, Emit(kXor, yes, no)), no); }
  Value Clamp(Value x, float low, float high) { return Emit(kMax, Float(low), Emit(kMin, Float(high), x)); }
  Value KeepingNaN(VectorOp op, Value a, Value b) {
    const Value either_is_nan = Emit(kUnordered, a, b);
    return Emit(kOr, Emit(op, a, b), either_is_nan);
  }
  Value Horner(Value x, std::span<const float> coefficients) {
    Value sum = Float(coefficients.back());
    for (size_t i = coefficients.size() - 1; i-- > 0;) sum = Emit(kMulAdd, sum, x, Float(coefficients[i]));
    return sum;
  }

  // exp(r), and n in a float's exponent. Since n waits in memory meanwhile, half as many vectors again fit the
  // registers.
  std::pair<Value, Value> SplitExp(Value x) {
    const Value biased = Emit(kMulAdd, x, Float(kLog2E), Float(kWholeBias));
    Emit(kStore, biased, Memory(chain_.spare));
    const Value n = Emit(kSub, biased, Float(kWholeBias));
    const Value rough = Emit(kMulAdd, n, Float(-kLn2High), x);
    const Value exp_r = Horner(Emit(kMulAdd, n, Float(-kLn2Low), rough), kExpPolynomial);
    return {exp_r, Shift(kShiftLeft, Emit(kMove, Memory(chain_.spare)), 23)};
  }
  Value ExpOfModerate(Value x) {
    Emit(kGuard, x, Float(kModerateExp));
    const auto [exp_r, n] = SplitExp(x);
    return Emit(kAddInt, exp_r, n);
  }
  // exp(r) (2^n / factor) factor, where the factor is 2^32 or 2^-32 by the sign of x, and 0 if the result vanishes.
  Value ExpOfAny(Value x) {
    static_assert(kExpShift == 32);
    const Value vanishes = Emit(kLess, x, Float(kVanishingExp));
    const Value sign_as_64 = Shift(kShiftRight, Emit(kAnd, x, Float(-0.0F)), 2);
    const Value factor = Emit(kAndNot, vanishes, Emit(kSubInt, Float(0x1p32F), sign_as_64));
    const auto [exp_r, n] = SplitExp(Emit(kAndNot, vanishes, Emit(kMin, Float(kOverflowingExp), x)));
    const Value rest = Emit(kSubInt, Emit(kAddInt, n, Bits(2 * std::bit_cast<uint32_t>(1.0F))), factor);
    return Emit(kMul, Emit(kMul, exp_r, rest), factor);
  }

  // `shift` is as many exponent bits as x has been scaled up by, if any.
  Value LogOfNormal(Value x, Value shift = {}) {
    const Value n = Emit(kAnd, Emit(kSubInt, x, Bits(kRootOfHalfBits)), Bits(kSignAndExponentBits));
    const Value f = Emit(kSub, Emit(kSubInt, x, n), Float(1));
    Emit(kStore, Emit(kIntToFloat, shift.kind == Value::kNone ? n : Emit(kSubInt, n, shift)), Memory(chain_.spare));
    const Value log_of_mantissa = Emit(kMulAdd, Emit(kMul, Horner(f, kLogPolynomial), f), f, f);
    return Emit(kMulAdd, Emit(kMove, Memory(chain_.spare)), Float(kLn2PerExponentBit), log_of_mantissa);
  }
  Value LogOfModerate(Value x) {
    // Less the least normal number, the bits of anything else are negative or large. The guard drops a sign.
    constexpr uint32_t kLeastNormal = std::bit_cast<uint32_t>(std::numeric_limits<float>::min());
    Emit(kGuard, Shift(kShiftRight, Emit(kSubInt, x, Bits(kLeastNormal)), 23), Bits(253));
    return LogOfNormal(x);
  }
  Value LogOfAny(Value x) {
    const Value is_subnormal = Emit(kLess, x, Float(std::numeric_limits<float>::min()));
    const Value shift = Emit(kAnd, is_subnormal, Bits(kSubnormalShift << 23));
    const Value of_positive = LogOfNormal(Emit(kMul, x, Emit(kAddInt, shift, Float(1))), shift);
    // NaN below 0, and x itself at infinity and for a NaN.
    const Value of_finite = Emit(kOr, of_positive, Emit(kLess, x, Float(0)));
    const Value of_nonzero = Select(Emit(kLess, x, Float(kInfinity)), of_finite, x);
    return Select(Emit(kEqual, x, Float(0)), Float(-kInfinity), of_nonzero);
  }

  Value WaveOfModerate(Value x, bool is_cosine) {
    const Value biased = is_cosine ? Emit(kAdd, Emit(kMulAdd, x, Float(kInversePi), Float(0.5F)), Float(kWholeBias))
                                   : Emit(kMulAdd, x, Float(kInversePi), Float(kWholeBias));
    Emit(kStore, biased, Memory(chain_.spare));
    const Value n = Emit(kSub, biased, Float(kWholeBias));
    const Value turns = is_cosine ? Emit(kSub, n, Float(0.5F)) : n;
    Value r = x;
    for (const float part : kPiParts) r = Emit(kMulAdd, turns, Float(-part), r);
    const Value sine = Emit(kMul, Horner(Emit(kMul, r, r), kSinPolynomial), r);
    return Emit(kXor, sine, Shift(kShiftLeft, Emit(kMove, Memory(chain_.spare)), 31));
  }
  Value Wave(Value x, bool is_cosine) {
    if (!is_careful_) Emit(kGuard, x, Float(kModerateAngle));
    const Value moderate = WaveOfModerate(x, is_cosine);
    return is_careful_ ? Emit(is_cosine ? kCosIfLarge : kSinIfLarge, moderate, x, Float(kModerateAngle)) : moderate;
  }

  Value Rational(Value x, const auto& fit) {
    const Value square = Emit(kMin, Emit(kMul, x, x), Float(fit.range * fit.range));
    const Value numerator = Emit(kMul, x, Horner(square, fit.p));
    return Clamp(Emit(kDiv, numerator, Horner(square, fit.q)), -1, 1);
  }

  Value DivByReciprocal(Value x, Value divisor, Value reciprocal) {
    const Value product = Emit(kMul, x, reciprocal);
    if (!is_careful_) {
      code_.normal_splats.push_back(reciprocal.index);
      return product;
    }
    const Value exponent = Emit(kAnd, reciprocal, Bits(kExponentBits));
    const Value is_tiny = Emit(kEqualInt, exponent, Bits(0));
    const Value is_abnormal = Emit(kOr, is_tiny, Emit(kEqualInt, exponent, Bits(kExponentBits)));
    return Select(is_abnormal, Emit(kDiv, x, divisor), product);
  }

  Value SaturatedInt(Value x) {
    const Value number = Emit(kAndNot, Emit(kUnordered, x, x), x);
    const Value overflows = Emit(kLess, Float(0x1.fffffep30F), number);
    return Emit(kXor, Emit(kTruncate, number), overflows);
  }

  Value BFloat16Bits(Value x) {
    const Value bits = Select(Emit(kUnordered, x, x), Float(std::numeric_limits<float>::quiet_NaN()), x);
    const Value to_even = Emit(kAddInt, bits, Emit(kAnd, Shift(kShiftRight, bits, 16), Bits(1)));
    return Shift(kShiftRight, Emit(kAddInt, to_even, Bits(0x7FFF)), 16);
  }

  // The new v, or none.
  Value Step(const ChainStep& step, Value v) {
    using L = LaneOp;
    switch (step.op.kind) {
      case L::kLoad: return Load(step.a);
      case L::kLoadFloat16: return Emit(kLoadFloat16, Memory(step.a));
      case L::kLoadBFloat16: return Shift(kShiftLeft, Emit(kLoadUInt16, Memory(step.a)), 16);
      case L::kLoadBool: return Emit(kGreaterInt, Emit(kLoadUInt8, Memory(step.a)), Bits(0));
      case L::kLoadInt8: return Emit(kLoadInt8, Memory(step.a));
      case L::kLoadUInt8: return Emit(kLoadUInt8, Memory(step.a));
      case L::kStore: Store(kStore, v, step); return v;
      case L::kStoreFloat16: Store(kStoreFloat16, v, step); return v;
      case L::kStoreBFloat16: Store(kStoreUInt16, BFloat16Bits(v), step); return v;
      case L::kStoreBool: Store(kStoreUInt8, Shift(kShiftRight, v, 31), step); return v;
      case L::kStoreByte: Store(kStoreUInt8, v, step); return v;
      case L::kSum: Reduce(kSum, v); return v;
      case L::kSumSquares: Reduce(kSumSquares, v); return v;
      case L::kMaximum: Reduce(kMaximum, v); return v;
      case L::kSquare: return Emit(kMul, v, v);
      case L::kIntToFloat: return Emit(kIntToFloat, v);
      case L::kFloatToInt: return SaturatedInt(v);
      case L::kFloatToByte: return Emit(kTruncate, v);
      case L::kFloatToNearest: return Emit(kToNearest, v);
      case L::kRaiseTo: return Emit(kMax, v, Read(step.a));
      case L::kAtLeast: return Emit(kMax, Read(step.a), v);
      case L::kAtMost: return Emit(kMin, Read(step.a), v);
      case L::kOnFloats:
      case L::kOnInts: return Apply(step, v);
      case L::kMulAdd:
      case L::kAddMul:
      case L::kDivByReciprocal: break;
    }
    const Value a = Read(step.a);
    const Value b = Read(step.b);
    if (step.op == L::kDivByReciprocal) return DivByReciprocal(v, a, b);
    return step.op == L::kMulAdd ? Emit(kMulAdd, v, a, b) : Emit(kMulAdd, a, b, v);
  }

  // The primitive's instruction, or else its formula, if it has either.
  Value Apply(const ChainStep& step, Value v) {
    const Primitive& primitive = PrimitiveOf(step.op.primitive);
    Value a = primitive.operands > 1 ? Read(step.a) : Value();
    if (step.op.mirrored) std::swap(v, a);
    if (const auto instruction = step.op.kind == LaneOp::kOnFloats ? primitive.on_floats : primitive.on_ints) {
      return Emit(*instruction, v, a);
    }
    switch (primitive.op) {
      case RegionOp::kExp: return is_careful_ ? ExpOfAny(v) : ExpOfModerate(v);
      case RegionOp::kLog: return is_careful_ ? LogOfAny(v) : LogOfModerate(v);
      case RegionOp::kSin: return Wave(v, false);
      case RegionOp::kCos: return Wave(v, true);
      case RegionOp::kErf: return Rational(v, kErfFit);
      case RegionOp::kTanh: return Rational(v, kTanhFit);
      case RegionOp::kMax: return KeepingNaN(kMax, v, a);
      case RegionOp::kMin: return KeepingNaN(kMin, v, a);
      case RegionOp::kLess: return Emit(kGreaterInt, a, v);
      case RegionOp::kWhere: return Select(v, a, Read(step.b));
      default: return {};
    }
  }

  const Chain& chain_;
  VectorCode& code_;
  VectorBody& body_;
  const bool is_careful_;
  const bool keeps_blocks_;
  std::map<int, Value> blocks_;  // By place.
  VectorBody postponed_;
};

}  // namespace

std::optional<VectorCode> Translate(const Chain& chain, bool keeps_blocks) {
  VectorCode code;
  for (const bool is_careful : {false, true}) {
    if (!Translator(chain, code, is_careful, keeps_blocks).Run()) return std::nullopt;
  }
  return code;
}

}  // namespace opexpand::tiles
