#include "opexpand/kernels/tiles/chain.h"

#include <algorithm>
#include <limits>

#include "opexpand/ir/half.h"
#include "opexpand/kernels/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/tiles/chain.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/tiles/lane_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr hn::Rebind<uint16_t, FloatTag> kHalfBits;
constexpr hn::Rebind<uint8_t, FloatTag> kByte;
constexpr hn::Rebind<int8_t, FloatTag> kSignedByte;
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
constexpr hn::Rebind<hwy::float16_t, FloatTag> kHalf;
HWY_INLINE Floats WidenFloat16(HalfBits bits) { return hn::PromoteTo(kFloat, hn::BitCast(kHalf, bits)); }
HWY_INLINE HalfBits NarrowToFloat16(Floats x) { return hn::BitCast(kHalfBits, hn::DemoteTo(kHalf, x)); }
#else
// Highway's emulation leaves infinities, NaN and ties open.
HWY_NOINLINE Floats WidenFloat16(HalfBits bits) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  hn::StoreU(bits, kHalfBits, narrow);
  for (int64_t i = 0; i < kLanes; ++i) wide[i] = std::bit_cast<Float16>(narrow[i]);
  return hn::LoadU(kFloat, wide);
}
HWY_NOINLINE HalfBits NarrowToFloat16(Floats x) {
  float wide[kLanes];
  uint16_t narrow[kLanes];
  hn::StoreU(x, kFloat, wide);
  for (int64_t i = 0; i < kLanes; ++i) narrow[i] = Float16(wide[i]).bits;
  return hn::LoadU(kHalfBits, narrow);
}
#endif

HWY_INLINE Floats WidenBFloat16(HalfBits bits) { return AsFloats(hn::ShiftLeft<16>(hn::PromoteTo(kBits, bits))); }

HWY_INLINE HalfBits NarrowToBFloat16(Floats x) {
  const auto bits = AsBits(hn::IfThenElse(hn::IsNaN(x), Splat(std::numeric_limits<float>::quiet_NaN()), x));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(kBits, 0x7FFF));
  return hn::TruncateTo(kHalfBits, hn::ShiftRight<16>(rounded));
}

// Where a block lies, and how it meets memory. A partial block is one vector, of which `count` lanes exist.
template <bool partial>
struct Block {
  std::byte* const* places;
  int64_t row;
  int64_t column;
  size_t count;

  template <class T>
  HWY_INLINE T* At(const Operand& operand) const {
    return reinterpret_cast<T*>(operand.Row(places, row)) + (column & operand.column_mask);
  }
  HWY_INLINE Floats SplatOf(const Operand& operand) const {
    return Splat(*reinterpret_cast<const float*>(operand.Row(places, row)));
  }
  template <class D>
  HWY_INLINE hn::Vec<D> Read(D d, const hn::TFromD<D>* from, int vector) const {
    if constexpr (partial) return hn::LoadN(d, from, count);
    return hn::LoadU(d, from + vector * kLanes);
  }
  template <class D>
  HWY_INLINE void Write(hn::Vec<D> lanes, D d, hn::TFromD<D>* to, int vector) const {
    if constexpr (partial) return hn::StoreN(lanes, d, to, count);
    hn::StoreU(lanes, d, to + vector * kLanes);
  }
  HWY_INLINE Floats Padded(Floats lanes, float padding) const {
    if constexpr (partial) return hn::IfThenElse(hn::FirstN(kFloat, count), lanes, Splat(padding));
    return lanes;
  }
};

// Each of these combines the first n vectors as a balanced tree.
template <int n>
HWY_INLINE Floats SumOf(const Floats* v) {
  if constexpr (n == 1)
    return v[0];
  else
    return hn::Add(SumOf<n / 2>(v), SumOf<n / 2>(v + n / 2));
}
template <int n>
HWY_INLINE Floats SumOfSquares(const Floats* v) {
  if constexpr (n == 1)
    return hn::Mul(v[0], v[0]);
  else if constexpr (n <= 4)
    return hn::MulAdd(v[n - 1], v[n - 1], SumOfSquares<n - 1>(v));
  else
    return hn::Add(SumOfSquares<n / 2>(v), SumOfSquares<n / 2>(v + n / 2));
}
// May miss a NaN.
template <int n>
HWY_INLINE Floats MaxOf(const Floats* v) {
  if constexpr (n == 1)
    return v[0];
  else
    return hn::Max(MaxOf<n / 2>(v), MaxOf<n / 2>(v + n / 2));
}
// As integers, which order magnitudes as floats do, and put NaN last.
template <int n>
HWY_INLINE auto LargestMagnitude(const Floats* v) {
  if constexpr (n == 1)
    return AsInts(hn::Abs(v[0]));
  else
    return hn::Max(LargestMagnitude<n / 2>(v), LargestMagnitude<n / 2>(v + n / 2));
}
template <int n>
HWY_INLINE Floats AnyNaN(const Floats* v) {
  if constexpr (n <= 2)
    return AsBools(hn::IsEitherNaN(v[0], v[n - 1]));
  else
    return hn::Or(AnyNaN<n / 2>(v), AnyNaN<n / 2>(v + n / 2));
}

// The cases of RunBlock's switch. Macros, because the block stays in registers only if all is in one function. In an
// expression, x is a vector of the block, and a and b are the matching vectors of the operands.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OPEXPAND_CODE(op) static_cast<int>(LaneOp::op)
#define OPEXPAND_EACH(...)                                    \
  _Pragma("GCC unroll 8") for (int k = 0; k < vectors; ++k) { \
    [[maybe_unused]] const Floats x = v[k];                   \
    __VA_ARGS__;                                              \
  }
#define OPEXPAND_CASE(code, setup, ...) \
  case code: {                          \
    setup;                              \
    OPEXPAND_EACH(__VA_ARGS__)          \
    break;                              \
  }
#define OPEXPAND_SPAN(name) const float* const name##_at = block.template At<float>(step->name)
#define OPEXPAND_READ(name) const Floats name = block.Read(kFloat, name##_at, k)
#define OPEXPAND_SPLAT(name) const Floats name = block.SplatOf(step->name)
#define OPEXPAND_LOAD(op, d, result)                                                                           \
  OPEXPAND_CASE(OPEXPAND_CODE(op), const auto* const at = block.template At<hn::TFromD<decltype(d)>>(step->a), \
                const auto a = block.Read(d, at, k);                                                           \
                v[k] = result)
#define OPEXPAND_STORE(op, d, result)                                                                    \
  OPEXPAND_CASE(OPEXPAND_CODE(op), auto* const at = block.template At<hn::TFromD<decltype(d)>>(step->a), \
                block.Write(result, d, at, k))
#define OPEXPAND_UNARY(op, result) OPEXPAND_CASE(OPEXPAND_CODE(op), , v[k] = result)
#define OPEXPAND_BINARY(op, result)                                                   \
  OPEXPAND_CASE(OPEXPAND_CODE(op), OPEXPAND_SPAN(a), OPEXPAND_READ(a); v[k] = result) \
  OPEXPAND_CASE(OPEXPAND_CODE(op) + kSplatA, OPEXPAND_SPLAT(a), v[k] = result)
#define OPEXPAND_TERNARY(op, result)                                                                               \
  OPEXPAND_CASE(OPEXPAND_CODE(op), OPEXPAND_SPAN(a); OPEXPAND_SPAN(b), OPEXPAND_READ(a); OPEXPAND_READ(b);         \
                v[k] = result)                                                                                     \
  OPEXPAND_CASE(OPEXPAND_CODE(op) + kSplatA, OPEXPAND_SPLAT(a); OPEXPAND_SPAN(b), OPEXPAND_READ(b); v[k] = result) \
  OPEXPAND_CASE(OPEXPAND_CODE(op) + kSplatB, OPEXPAND_SPAN(a); OPEXPAND_SPLAT(b), OPEXPAND_READ(a); v[k] = result) \
  OPEXPAND_CASE(OPEXPAND_CODE(op) + kSplatA + kSplatB, OPEXPAND_SPLAT(a); OPEXPAND_SPLAT(b), v[k] = result)
// NOLINTEND(bugprone-macro-parentheses)

// Takes one block through all the steps, so that each jump is shared by its vectors.
template <int vectors, bool partial>
HWY_INLINE void RunBlock(const ChainStep* step, const Block<partial> block) {
  Floats v[vectors];
  _Pragma("GCC unroll 8") for (int k = 0; k < vectors; ++k) v[k] = hn::Zero(kFloat);
  for (;; ++step) {
    switch (step->code) {
      OPEXPAND_LOAD(kLoadFloat16, kHalfBits, WidenFloat16(a))
      OPEXPAND_LOAD(kLoadBFloat16, kHalfBits, WidenBFloat16(a))
      OPEXPAND_LOAD(kLoadBool, kByte, AsBools(hn::Gt(hn::PromoteTo(kInt, a), hn::Zero(kInt))))
      OPEXPAND_LOAD(kLoadInt8, kSignedByte, AsFloats(hn::PromoteTo(kInt, a)))
      OPEXPAND_LOAD(kLoadUInt8, kByte, AsFloats(hn::PromoteTo(kInt, a)))
      OPEXPAND_STORE(kStore, kFloat, x)
      OPEXPAND_STORE(kStoreFloat16, kHalfBits, NarrowToFloat16(x))
      OPEXPAND_STORE(kStoreBFloat16, kHalfBits, NarrowToBFloat16(x))
      OPEXPAND_STORE(kStoreBool, kByte, hn::TruncateTo(kByte, hn::ShiftRight<31>(AsBits(x))))
      OPEXPAND_STORE(kStoreByte, kByte, hn::TruncateTo(kByte, AsBits(x)))
      OPEXPAND_UNARY(kSquare, hn::Mul(x, x))
      OPEXPAND_UNARY(kFloor, hn::CopySign(hn::Floor(x), x))
      OPEXPAND_UNARY(kSqrt, hn::Sqrt(x))
      OPEXPAND_UNARY(kErf, Erf(x))
      OPEXPAND_UNARY(kTanh, Tanh(x))
      OPEXPAND_UNARY(kIntToFloat, hn::ConvertTo(kFloat, AsInts(x)))
      OPEXPAND_UNARY(kFloatToInt, AsFloats(hn::ConvertTo(kInt, hn::IfThenZeroElse(hn::IsNaN(x), x))))
      OPEXPAND_BINARY(kLoad, a)
      OPEXPAND_BINARY(kAdd, hn::Add(x, a))
      OPEXPAND_BINARY(kSub, hn::Sub(x, a))
      OPEXPAND_BINARY(kSubFrom, hn::Sub(a, x))
      OPEXPAND_BINARY(kMul, hn::Mul(x, a))
      OPEXPAND_BINARY(kDiv, hn::Div(x, a))
      OPEXPAND_BINARY(kDivInto, hn::Div(a, x))
      OPEXPAND_BINARY(kMax, Larger(x, a))
      OPEXPAND_BINARY(kMin, Smaller(x, a))
      OPEXPAND_BINARY(kEqual, AsBools(hn::Eq(x, a)))
      OPEXPAND_BINARY(kLess, AsBools(hn::Lt(x, a)))
      OPEXPAND_BINARY(kGreater, AsBools(hn::Lt(a, x)))
      OPEXPAND_BINARY(kAnd, hn::And(x, a))
      OPEXPAND_BINARY(kOr, hn::Or(x, a))
      OPEXPAND_BINARY(kXor, hn::Xor(x, a))
      OPEXPAND_BINARY(kAddInt, AsFloats(hn::Add(AsBits(x), AsBits(a))))
      OPEXPAND_BINARY(kSubInt, AsFloats(hn::Sub(AsBits(x), AsBits(a))))
      OPEXPAND_BINARY(kSubFromInt, AsFloats(hn::Sub(AsBits(a), AsBits(x))))
      OPEXPAND_BINARY(kMulInt, AsFloats(hn::Mul(AsBits(x), AsBits(a))))
      OPEXPAND_BINARY(kMaxInt, AsFloats(hn::Max(AsInts(x), AsInts(a))))
      OPEXPAND_BINARY(kMinInt, AsFloats(hn::Min(AsInts(x), AsInts(a))))
      OPEXPAND_BINARY(kEqualInt, AsBools(hn::Eq(AsInts(x), AsInts(a))))
      OPEXPAND_BINARY(kLessInt, AsBools(hn::Lt(AsInts(x), AsInts(a))))
      OPEXPAND_BINARY(kGreaterInt, AsBools(hn::Lt(AsInts(a), AsInts(x))))
      OPEXPAND_TERNARY(kMulAdd, hn::MulAdd(x, a, b))
      OPEXPAND_TERNARY(kAddMul, hn::MulAdd(a, b, x))
      OPEXPAND_TERNARY(kSelect, hn::IfVecThenElse(x, a, b))
      case OPEXPAND_CODE(kExp):
        if (hn::AllTrue(kInt, hn::Le(LargestMagnitude<vectors>(v), AsInts(Splat(kModerateExp))))) {
          OPEXPAND_EACH(v[k] = ExpOfModerate(x))
        } else {
          OPEXPAND_EACH(v[k] = Exp(x))
        }
        break;
      case OPEXPAND_CODE(kStream): {
        float* const at = block.template At<float>(step->a);
        if (!partial && hn::IsAligned(kFloat, at)) {
          OPEXPAND_EACH(hn::Stream(x, kFloat, at + k * kLanes))
        } else {
          OPEXPAND_EACH(block.Write(x, kFloat, at, k))
        }
        break;
      }
      case OPEXPAND_CODE(kSum): {
        float* const at = block.template At<float>(step->a);
        hn::Store(hn::Add(hn::Load(kFloat, at), block.Padded(SumOf<vectors>(v), 0)), kFloat, at);
        break;
      }
      case OPEXPAND_CODE(kSumSquares): {
        float* const at = block.template At<float>(step->a);
        hn::Store(hn::Add(hn::Load(kFloat, at), block.Padded(SumOfSquares<vectors>(v), 0)), kFloat, at);
        break;
      }
      case OPEXPAND_CODE(kMaximum): {
        float* const at = block.template At<float>(step->a);
        const Floats largest = block.Padded(hn::Or(MaxOf<vectors>(v), AnyNaN<vectors>(v)), -kInfinity);
        hn::Store(Larger(hn::Load(kFloat, at), largest), kFloat, at);
        break;
      }
      case OPEXPAND_CODE(kPrefetch): {
        const float* const at = block.template At<float>(step->a);
        OPEXPAND_EACH(if (k * kLanes % 16 == 0) hwy::Prefetch(at + k * kLanes))
        break;
      }
      case OPEXPAND_CODE(kEnd): return;
      default: HWY_UNREACHABLE;
    }
  }
}

// Runs as many whole blocks as fit from `column` on, and returns the column after them.
template <int vectors>
HWY_NOINLINE int64_t RunBlocks(const ChainStep* steps, std::byte* const* places, int64_t row, int64_t column,
                               int64_t columns) {
  static_assert(vectors * kLanes * sizeof(float) <= kBlockBytes);
  for (; column + vectors * kLanes <= columns; column += vectors * kLanes) {
    RunBlock<vectors, false>(steps, {places, row, column, kLanes});
  }
  return column;
}

void RunRows(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns) {
  const ChainStep* const steps = chain.steps.data();
  const auto floats = [places](const Operand& operand, int64_t row) {
    return reinterpret_cast<float*>(operand.Row(places, row));
  };
  for (int64_t row = 0; row < rows; ++row) {
    for (const ChainReduction& reduction : chain.reductions) {
      hn::Store(Splat(reduction.is_sum ? 0 : -kInfinity), kFloat, floats(reduction.partial, 0));
    }
    int64_t column = 0;
    if (columns >= 8 * kLanes) column = RunBlocks<8>(steps, places, row, column, columns);
    if (columns - column >= 2 * kLanes) column = RunBlocks<2>(steps, places, row, column, columns);
    for (; column < columns; column += kLanes) {
      RunBlock<1, true>(steps, {places, row, column, static_cast<size_t>(std::min(kLanes, columns - column))});
    }
    for (const ChainReduction& reduction : chain.reductions) {
      const Floats partial = hn::Load(kFloat, floats(reduction.partial, 0));
      const bool by_sum = reduction.is_sum || !hn::AllFalse(kFloat, hn::IsNaN(partial));
      *floats(reduction.result, row) = by_sum ? hn::ReduceSum(kFloat, partial) : hn::ReduceMax(kFloat, partial);
    }
  }
}

}  // namespace
}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::tiles {

HWY_EXPORT(RunRows);

void RunChain(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(RunRows)(chain, places, rows, columns);
}

void FinishStreaming() { hwy::FlushStream(); }

}  // namespace opexpand::tiles
#endif
