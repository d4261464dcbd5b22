// The float32 functions of a chain, for every input: infinities, NaN and subnormal numbers too.
#if defined(OPEXPAND_LOOPS_TILES_LANE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPEXPAND_LOOPS_TILES_LANE_MATH_INL_H
#undef OPEXPAND_LOOPS_TILES_LANE_MATH_INL_H
#else
#define OPEXPAND_LOOPS_TILES_LANE_MATH_INL_H
#endif

#include <cmath>
#include <limits>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "opexpand/loops/tiles/coefficients.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloat;
inline constexpr hn::RebindToSigned<FloatTag> kInt;
inline constexpr hn::RebindToUnsigned<FloatTag> kBits;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloat);

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloat, value); }

// c[0] + c[1] x + c[2] x^2 + ...
template <size_t terms>
HWY_INLINE Floats Horner(Floats x, const std::array<float, terms>& c) {
  Floats sum = Splat(c.back());
  _Pragma("GCC unroll 8") for (size_t i = terms - 1; i > 0; --i) sum = hn::MulAdd(sum, x, Splat(c[i - 1]));
  return sum;
}

// Keeps a NaN in x.
HWY_INLINE Floats ClampTo(Floats x, float low, float high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Max(Splat(low), hn::Min(Splat(high), x));  // These instructions return their second operand on a NaN.
#else
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Clamp(x, Splat(low), Splat(high)));
#endif
}

HWY_INLINE Floats AtLeast(Floats x, Floats low) { return hn::IfThenElse(hn::Gt(low, x), low, x); }
HWY_INLINE Floats AtMost(Floats x, Floats high) { return hn::IfThenElse(hn::Lt(high, x), high, x); }

// NaN if either is.
HWY_INLINE Floats Larger(Floats a, Floats b) {
  return hn::Or(hn::Max(a, b), hn::VecFromMask(kFloat, hn::IsEitherNaN(a, b)));
}
HWY_INLINE Floats Smaller(Floats a, Floats b) {
  return hn::Or(hn::Min(a, b), hn::VecFromMask(kFloat, hn::IsEitherNaN(a, b)));
}

struct ExpParts {
  Floats biased;  // Its low bits are n.
  Floats exp_r;
};

HWY_INLINE ExpParts SplitExp(Floats x) {
  const Floats biased = hn::MulAdd(x, Splat(kLog2E), Splat(kWholeBias));
  const Floats n = hn::Sub(biased, Splat(kWholeBias));
  const Floats r = hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));
  return {biased, Horner(r, kExpPolynomial)};
}

// x 2^n, which must be a normal float.
HWY_INLINE Floats Scaled(Floats x, Floats biased_n) {
  return hn::BitCast(kFloat, hn::Add(hn::BitCast(kBits, x), hn::ShiftLeft<23>(hn::BitCast(kBits, biased_n))));
}

// For |x| <= kModerateExp. The same bits as Exp.
HWY_INLINE Floats ExpOfModerate(Floats x) {
  const ExpParts parts = SplitExp(x);
  return Scaled(parts.exp_r, parts.biased);
}

HWY_INLINE Floats Exp(Floats x) {
  // Where the result rounds to 0 it is set so, since an underflowing product is slow on some processors.
  const auto vanishes = hn::Lt(x, Splat(kVanishingExp));
  const ExpParts parts = SplitExp(hn::IfThenZeroElse(vanishes, ClampTo(x, kVanishingExp, kOverflowingExp)));
  // 2^n = 2^(n - shift) 2^shift, both normal.
  const Floats shift = hn::CopySign(Splat(kExpShift), x);
  const Floats scaled = hn::Mul(parts.exp_r, Scaled(Splat(1), hn::Sub(parts.biased, shift)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(scaled, Scaled(Splat(1), hn::Add(Splat(kWholeBias), shift))));
}

HWY_INLINE Floats Rational(Floats x, const auto& fit) {
  const Floats square = hn::Min(hn::Mul(x, x), Splat(fit.range * fit.range));
  return ClampTo(hn::Div(hn::Mul(x, Horner(square, fit.p)), Horner(square, fit.q)), -1, 1);
}

// For the bits of a positive normal number, which is 2^shift times the argument.
HWY_INLINE Floats LogOfNormal(Floats x, int shift = 0) {
  const auto bits = hn::BitCast(kInt, x);
  const auto n = hn::And(hn::Sub(bits, hn::Set(kInt, kRootOfHalfBits)), hn::Set(kInt, kSignAndExponentBits));
  const Floats f = hn::Sub(hn::BitCast(kFloat, hn::Sub(bits, n)), Splat(1));
  const Floats log_of_mantissa = hn::MulAdd(hn::Mul(Horner(f, kLogPolynomial), f), f, f);
  const Floats exponent = hn::ConvertTo(kFloat, hn::Sub(n, hn::Set(kInt, shift << 23)));
  return hn::MulAdd(exponent, Splat(kLn2PerExponentBit), log_of_mantissa);
}

template <bool is_cosine>
HWY_INLINE Floats WaveOfModerate(Floats x) {
  const Floats biased = is_cosine ? hn::Add(hn::MulAdd(x, Splat(kInversePi), Splat(0.5F)), Splat(kWholeBias))
                                  : hn::MulAdd(x, Splat(kInversePi), Splat(kWholeBias));
  const Floats n = hn::Sub(biased, Splat(kWholeBias));
  const Floats turns = is_cosine ? hn::Sub(n, Splat(0.5F)) : n;
  Floats r = x;
  for (const float part : kPiParts) r = hn::MulAdd(turns, Splat(-part), r);
  const Floats sign = hn::BitCast(kFloat, hn::ShiftLeft<31>(hn::BitCast(kBits, biased)));
  return hn::Xor(hn::Mul(Horner(hn::Mul(r, r), kSinPolynomial), r), sign);
}

// A vector formula, the inputs for which it holds, and the function of one number for the others.
struct Log {
  static constexpr float kLow = std::numeric_limits<float>::min();
  static constexpr float kHigh = std::numeric_limits<float>::max();
  static HWY_INLINE Floats Of(Floats x) { return LogOfNormal(x); }
  static float OfAny(float x) {
    if (!(x > 0 && x < kLow)) return std::log(x);
    return hn::GetLane(LogOfNormal(Splat(std::ldexp(x, kSubnormalShift)), kSubnormalShift));
  }
};
struct Sin {
  static constexpr float kHigh = kModerateAngle;
  static constexpr float kLow = -kHigh;
  static HWY_INLINE Floats Of(Floats x) { return WaveOfModerate<false>(x); }
  static float OfAny(float x) { return std::sin(x); }
};
struct Cos : Sin {
  static HWY_INLINE Floats Of(Floats x) { return WaveOfModerate<true>(x); }
  static float OfAny(float x) { return std::cos(x); }
};
struct Atan {
  static constexpr float kHigh = 1e30F;
  static constexpr float kLow = -kHigh;
  static HWY_INLINE Floats Of(Floats x) { return hn::Atan(kFloat, x); }
  static float OfAny(float x) { return std::atan(x); }
};

template <class Function>
HWY_INLINE auto InRangeOf(Floats x) {
  return hn::And(hn::Ge(x, Splat(Function::kLow)), hn::Le(x, Splat(Function::kHigh)));
}

// Lanes outside the function's range go to the C library one by one, so no result depends on its neighbours.
template <class Function>
HWY_NOINLINE Floats OfAnyLanes(Floats x) {
  const auto inside = InRangeOf<Function>(x);
  const Floats y = Function::Of(hn::IfThenElse(inside, x, Splat(1)));
  if (hn::AllTrue(kFloat, inside)) return y;
  float in[kLanes];
  float out[kLanes];
  hn::StoreU(x, kFloat, in);
  hn::StoreU(y, kFloat, out);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (!(in[i] >= Function::kLow && in[i] <= Function::kHigh)) out[i] = Function::OfAny(in[i]);
  }
  return hn::LoadU(kFloat, out);
}

}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
