// The float32 functions of a chain, for every input: infinities, NaN and subnormal numbers too.
// Coefficients are minimax fits of the relative error.
#if defined(OPEXPAND_KERNELS_TILES_LANE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPEXPAND_KERNELS_TILES_LANE_MATH_INL_H
#undef OPEXPAND_KERNELS_TILES_LANE_MATH_INL_H
#else
#define OPEXPAND_KERNELS_TILES_LANE_MATH_INL_H
#endif

#include <cmath>
#include <limits>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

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

// c0 + c1 x + c2 x^2 + ...
template <class... Higher>
HWY_INLINE Floats Horner(Floats x, float c0, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Splat(c0);
  } else {
    return hn::MulAdd(Horner(x, higher...), x, Splat(c0));
  }
}

// Keeps a NaN in x.
HWY_INLINE Floats ClampTo(Floats x, float low, float high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Max(Splat(low), hn::Min(Splat(high), x));  // These instructions return their second operand on a NaN.
#else
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Clamp(x, Splat(low), Splat(high)));
#endif
}

// NaN if either is.
HWY_INLINE Floats Larger(Floats a, Floats b) {
  return hn::Or(hn::Max(a, b), hn::VecFromMask(kFloat, hn::IsEitherNaN(a, b)));
}
HWY_INLINE Floats Smaller(Floats a, Floats b) {
  return hn::Or(hn::Min(a, b), hn::VecFromMask(kFloat, hn::IsEitherNaN(a, b)));
}

// exp(x) = 2^n exp(r), where n = round(x / ln 2) and r = x - n ln 2.
struct ExpParts {
  Floats biased;  // Its low bits are n.
  Floats exp_r;
};

inline constexpr float kExpBias = 0x1.8p23F;  // Floats of this size are whole numbers.
inline constexpr float kModerateExp = 87;     // Up to this |x|, exp(x) is a normal float.

HWY_INLINE ExpParts SplitExp(Floats x) {
  const Floats biased = hn::MulAdd(x, Splat(1.44269502F), Splat(kExpBias));
  const Floats n = hn::Sub(biased, Splat(kExpBias));
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Floats r = hn::NegMulAdd(n, Splat(1.42860677e-6F), hn::NegMulAdd(n, Splat(0.693145752F), x));
  return {biased, Horner(r, 1.0F, 1.0F, 0.499992311F, 0.166671157F, 0.0418902747F, 0.00831250846F)};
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
  const auto vanishes = hn::Lt(x, Splat(-104));
  const ExpParts parts = SplitExp(hn::IfThenZeroElse(vanishes, ClampTo(x, -104, 89)));
  // 2^n = 2^(n - shift) 2^shift, both normal.
  const Floats shift = hn::CopySign(Splat(32), x);
  const Floats scaled = hn::Mul(parts.exp_r, Scaled(Splat(1), hn::Sub(parts.biased, shift)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(scaled, Scaled(Splat(1), hn::Add(Splat(kExpBias), shift))));
}

// Tanh and Erf are x P(x^2) / Q(x^2). Past the fitted range x^2 stops growing, so the result passes 1 and is clamped.
HWY_INLINE Floats Tanh(Floats x) {
  const Floats square = hn::Min(hn::Mul(x, x), Splat(9 * 9));
  const Floats p = Horner(square, 1.0F, 0.133810267F, 0.00349558913F, 2.06090972e-05F, 1.33546809e-08F);
  const Floats q = Horner(square, 1.0F, 0.467143416F, 0.0258769859F, 0.000328563649F, 7.7765668e-07F);
  return ClampTo(hn::Div(hn::Mul(x, p), q), -1, 1);
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats square = hn::Min(hn::Mul(x, x), Splat(3.95F * 3.95F));
  const Floats p =
      Horner(square, 1.12837911F, 0.191550389F, 0.0528754592F, 0.00380816567F, 0.000284688023F, 2.02590991e-06F);
  const Floats q = Horner(square, 1.0F, 0.503089786F, 0.114559658F, 0.0150550976F, 0.00117072719F, 3.78318364e-05F);
  return ClampTo(hn::Div(hn::Mul(x, p), q), -1, 1);
}

// Highway's function, and the inputs for which it holds.
struct Log {
  static constexpr float kLow = std::numeric_limits<float>::min();
  static constexpr float kHigh = std::numeric_limits<float>::max();
  static HWY_INLINE Floats Of(Floats x) { return hn::Log(kFloat, x); }
  static float OfAny(float x) { return std::log(x); }
};
struct Sin {
  static constexpr float kHigh = 39000;
  static constexpr float kLow = -kHigh;
  static HWY_INLINE Floats Of(Floats x) { return hn::IfThenElse(hn::Eq(x, hn::Zero(kFloat)), x, hn::Sin(kFloat, x)); }
  static float OfAny(float x) { return std::sin(x); }
};
struct Cos : Sin {
  static HWY_INLINE Floats Of(Floats x) { return hn::Cos(kFloat, x); }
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
