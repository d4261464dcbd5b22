// Conversions between the lanes of a chain and the types that tensors hold.
#if defined(OPEXPAND_LOOPS_TILES_LANE_CASTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPEXPAND_LOOPS_TILES_LANE_CASTS_INL_H
#undef OPEXPAND_LOOPS_TILES_LANE_CASTS_INL_H
#else
#define OPEXPAND_LOOPS_TILES_LANE_CASTS_INL_H
#endif

#include <bit>
#include <limits>

#include "opexpand/ir/half.h"
#include "opexpand/loops/tiles/lane_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr hn::Rebind<uint16_t, FloatTag> kHalfBits;
inline constexpr hn::Rebind<uint8_t, FloatTag> kByte;
using Bytes = hn::Vec<decltype(kByte)>;
using HalfBits = hn::Vec<decltype(kHalfBits)>;

template <class V>
HWY_INLINE Floats AsFloats(V lanes) {
  return hn::BitCast(kFloat, lanes);
}
HWY_INLINE auto AsInts(Floats lanes) { return hn::BitCast(kInt, lanes); }
HWY_INLINE auto AsBits(Floats lanes) { return hn::BitCast(kBits, lanes); }
template <class M>
HWY_INLINE Floats AsBools(M mask) {
  return hn::VecFromMask(kFloat, hn::RebindMask(kFloat, mask));
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
inline constexpr hn::Rebind<hwy::float16_t, FloatTag> kHalf;
HWY_INLINE Floats WidenFloat16(HalfBits bits) { return hn::PromoteTo(kFloat, hn::BitCast(kHalf, bits)); }
HWY_INLINE HalfBits NarrowToFloat16(Floats x) { return hn::BitCast(kHalfBits, hn::DemoteTo(kHalf, x)); }
#else
// Highway's emulation leaves infinities, NaN and ties open.
inline HWY_NOINLINE Floats WidenFloat16(HalfBits bits) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  hn::StoreU(bits, kHalfBits, narrow);
  for (int64_t i = 0; i < kLanes; ++i) wide[i] = std::bit_cast<Float16>(narrow[i]);
  return hn::LoadU(kFloat, wide);
}
inline HWY_NOINLINE HalfBits NarrowToFloat16(Floats x) {
  float wide[kLanes];
  uint16_t narrow[kLanes];
  hn::StoreU(x, kFloat, wide);
  for (int64_t i = 0; i < kLanes; ++i) narrow[i] = Float16(wide[i]).bits;
  return hn::LoadU(kHalfBits, narrow);
}
#endif

HWY_INLINE Floats WidenBFloat16(HalfBits bits) { return AsFloats(hn::ShiftLeft<16>(hn::PromoteTo(kBits, bits))); }

HWY_INLINE HalfBits NarrowToBFloat16(Floats x) {
  const auto bits = AsBits(hn::IfThenElse(hn::IsNaN(x), Splat(kNaN), x));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(kBits, 0x7FFF));
  return hn::TruncateTo(kHalfBits, hn::ShiftRight<16>(rounded));
}

template <class T>
HWY_INLINE Floats WidenByte(hn::Vec<hn::Rebind<T, FloatTag>> bytes) {
  return AsFloats(hn::PromoteTo(kInt, bytes));
}
HWY_INLINE Floats WidenBool(Bytes bytes) { return AsBools(hn::Gt(hn::PromoteTo(kInt, bytes), hn::Zero(kInt))); }
HWY_INLINE Bytes NarrowToByte(Floats x) { return hn::TruncateTo(kByte, AsBits(x)); }
HWY_INLINE Bytes NarrowToBool(Floats x) { return hn::TruncateTo(kByte, hn::ShiftRight<31>(AsBits(x))); }

}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
