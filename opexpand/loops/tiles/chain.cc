#include "opexpand/loops/tiles/chain.h"

#include <algorithm>
#include <span>

#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/loops/tiles/chain.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/loops/tiles/lane_steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {
namespace {

// A step is a function that takes the block in the 8 registers that hold vector arguments, and ends by jumping to the
// next step.
using StepFunction = void (*)(const ChainStep* step, std::byte* const* places, int64_t row, int64_t column,
                              size_t count, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats);

template <class Op, int size, bool is_last>
HWY_FLATTEN void Step(const ChainStep* step, std::byte* const* places, int64_t row, int64_t column, size_t count,
                      Floats v0, Floats v1, Floats v2, Floats v3, Floats v4, Floats v5, Floats v6, Floats v7) {
  {  // The block ends before the call, or else that could not be a jump.
    Block<size> block = {step, places, row, column, count, {v0, v1, v2, v3, v4, v5, v6, v7}};
    Op::Apply(block);
    v0 = block.v[0], v1 = block.v[1], v2 = block.v[2], v3 = block.v[3];
    v4 = block.v[4], v5 = block.v[5], v6 = block.v[6], v7 = block.v[7];
  }
  if constexpr (is_last) return;
  ++step;
  reinterpret_cast<StepFunction>(step->code[size])(step, places, row, column, count, v0, v1, v2, v3, v4, v5, v6, v7);
}

auto Erased(StepFunction function) { return reinterpret_cast<void (*)()>(function); }

template <class Op, bool is_last = false>
StepCode CodeOf() {
  return {Erased(Step<Op, 0, is_last>), Erased(Step<Op, 1, is_last>), Erased(Step<Op, 2, is_last>)};
}

template <class Formula>
StepCode BinaryCode(bool a_is_splat) {
  return a_is_splat ? CodeOf<Map<Formula, 1, true>>() : CodeOf<Map<Formula, 1, false>>();
}
template <class Formula>
StepCode TernaryCode(bool a_is_splat, bool b_is_splat) {
  if (a_is_splat) return b_is_splat ? CodeOf<Map<Formula, 2, true, true>>() : CodeOf<Map<Formula, 2, true, false>>();
  return b_is_splat ? CodeOf<Map<Formula, 2, false, true>>() : CodeOf<Map<Formula, 2, false, false>>();
}

// The type of a function of the block's vector x, and of the matching vectors a and b of the operands.
#define OPEXPAND_FORMULA(result)                                                               \
  decltype([]([[maybe_unused]] Floats x, [[maybe_unused]] Floats a, [[maybe_unused]] Floats b) \
               HWY_ATTR { return result; })

template <bool is_last>
StepCode SinkCode(const ChainStep& step) {
  using enum LaneOp::Kind;
  switch (step.op.kind) {
    case kStore: return step.streams ? CodeOf<Stream, is_last>() : CodeOf<Store<float, AsFloats<Floats>>, is_last>();
    case kStoreFloat16: return CodeOf<Store<uint16_t, NarrowToFloat16>, is_last>();
    case kStoreBFloat16: return CodeOf<Store<uint16_t, NarrowToBFloat16>, is_last>();
    case kStoreBool: return CodeOf<Store<uint8_t, NarrowToBool>, is_last>();
    case kStoreByte: return CodeOf<Store<uint8_t, NarrowToByte>, is_last>();
    case kSum: return CodeOf<Sum<false>, is_last>();
    case kSumSquares: return CodeOf<Sum<true>, is_last>();
    case kMaximum: return CodeOf<Maximum, is_last>();
    default: return {};
  }
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): they are expressions.
#define OPEXPAND_BINARY(result) BinaryCode<OPEXPAND_FORMULA(result)>(step.a.is_splat())

StepCode SelectCode(const ChainStep& step) {
  return TernaryCode<OPEXPAND_FORMULA(hn::IfVecThenElse(x, a, b))>(step.a.is_splat(), step.b.is_splat());
}

StepCode FloatCode(const ChainStep& step) {
  using enum RegionOp;
  const bool mirrored = step.op.mirrored;
  switch (step.op.primitive) {
    case kRound: return CodeOf<Unary<OPEXPAND_FORMULA(hn::CopySign(hn::Round(x), x))>>();
    case kFloor: return CodeOf<Unary<OPEXPAND_FORMULA(hn::CopySign(hn::Floor(x), x))>>();
    case kSqrt: return CodeOf<Unary<OPEXPAND_FORMULA(hn::Sqrt(x))>>();
    case kErf: return CodeOf<Unary<OPEXPAND_FORMULA(Rational(x, kErfFit))>>();
    case kTanh: return CodeOf<Unary<OPEXPAND_FORMULA(Rational(x, kTanhFit))>>();
    case kExp: return CodeOf<BlockExp>();
    case kLog: return CodeOf<Ranged<Log>>();
    case kSin: return CodeOf<Ranged<Sin>>();
    case kCos: return CodeOf<Ranged<Cos>>();
    case kAtan: return CodeOf<Ranged<Atan>>();
    case kAdd: return OPEXPAND_BINARY(hn::Add(x, a));
    case kSub: return mirrored ? OPEXPAND_BINARY(hn::Sub(a, x)) : OPEXPAND_BINARY(hn::Sub(x, a));
    case kMul: return OPEXPAND_BINARY(hn::Mul(x, a));
    case kDiv: return mirrored ? OPEXPAND_BINARY(hn::Div(a, x)) : OPEXPAND_BINARY(hn::Div(x, a));
    case kMax: return OPEXPAND_BINARY(Larger(x, a));
    case kMin: return OPEXPAND_BINARY(Smaller(x, a));
    case kEqual: return OPEXPAND_BINARY(AsBools(hn::Eq(x, a)));
    case kLess: return mirrored ? OPEXPAND_BINARY(AsBools(hn::Lt(a, x))) : OPEXPAND_BINARY(AsBools(hn::Lt(x, a)));
    case kWhere: return SelectCode(step);
    default: return {};
  }
}

StepCode IntCode(const ChainStep& step) {
  using enum RegionOp;
  switch (step.op.primitive) {
    case kAnd:
    case kBitwiseAnd: return OPEXPAND_BINARY(hn::And(x, a));
    case kOr: return OPEXPAND_BINARY(hn::Or(x, a));
    case kBitwiseXor: return OPEXPAND_BINARY(hn::Xor(x, a));
    case kAdd: return OPEXPAND_BINARY(AsFloats(hn::Add(AsBits(x), AsBits(a))));
    case kSub:
      return step.op.mirrored ? OPEXPAND_BINARY(AsFloats(hn::Sub(AsBits(a), AsBits(x))))
                              : OPEXPAND_BINARY(AsFloats(hn::Sub(AsBits(x), AsBits(a))));
    case kMul: return OPEXPAND_BINARY(AsFloats(hn::Mul(AsBits(x), AsBits(a))));
    case kMax: return OPEXPAND_BINARY(AsFloats(hn::Max(AsInts(x), AsInts(a))));
    case kMin: return OPEXPAND_BINARY(AsFloats(hn::Min(AsInts(x), AsInts(a))));
    case kEqual: return OPEXPAND_BINARY(AsBools(hn::Eq(AsInts(x), AsInts(a))));
    case kLess:
      return step.op.mirrored ? OPEXPAND_BINARY(AsBools(hn::Lt(AsInts(a), AsInts(x))))
                              : OPEXPAND_BINARY(AsBools(hn::Lt(AsInts(x), AsInts(a))));
    case kWhere: return SelectCode(step);
    default: return {};
  }
}

StepCode StepCodeOf(const ChainStep& step) {
  using enum LaneOp::Kind;
  const bool a_is_splat = step.a.is_splat();
  const bool b_is_splat = step.b.is_splat();
  switch (step.op.kind) {
    case kLoad: return OPEXPAND_BINARY(a);
    case kLoadFloat16: return CodeOf<Load<uint16_t, WidenFloat16>>();
    case kLoadBFloat16: return CodeOf<Load<uint16_t, WidenBFloat16>>();
    case kLoadBool: return CodeOf<Load<uint8_t, WidenBool>>();
    case kLoadInt8: return CodeOf<Load<int8_t, WidenByte<int8_t>>>();
    case kLoadUInt8: return CodeOf<Load<uint8_t, WidenByte<uint8_t>>>();
    case kOnFloats: return FloatCode(step);
    case kOnInts: return IntCode(step);
    case kSquare: return CodeOf<Unary<OPEXPAND_FORMULA(hn::Mul(x, x))>>();
    case kIntToFloat: return CodeOf<Unary<OPEXPAND_FORMULA(hn::ConvertTo(kFloat, AsInts(x)))>>();
    case kFloatToByte:
    case kFloatToInt:
      return CodeOf<Unary<OPEXPAND_FORMULA(AsFloats(hn::ConvertTo(kInt, hn::IfThenZeroElse(hn::IsNaN(x), x))))>>();
    case kFloatToNearest: return CodeOf<Unary<OPEXPAND_FORMULA(AsFloats(hn::NearestInt(x)))>>();
    case kRaiseTo: return OPEXPAND_BINARY(hn::IfThenElse(hn::Gt(x, a), x, a));
    case kAtLeast: return OPEXPAND_BINARY(AtLeast(x, a));
    case kAtMost: return OPEXPAND_BINARY(AtMost(x, a));
    case kMulAdd: return TernaryCode<OPEXPAND_FORMULA(hn::MulAdd(x, a, b))>(a_is_splat, b_is_splat);
    case kAddMul: return TernaryCode<OPEXPAND_FORMULA(hn::MulAdd(a, b, x))>(a_is_splat, b_is_splat);
    case kDivByReciprocal: return CodeOf<DivByReciprocal>();
    default: return SinkCode<false>(step);
  }
}

void Link(Chain& chain) {
  for (ChainStep& step : chain.steps) step.code = StepCodeOf(step);
  chain.steps.back().code = SinkCode<true>(chain.steps.back());
}

int LaneCount() { return kLanes; }

class Prefetcher {
 public:
  HWY_INLINE Prefetcher(std::span<const Prefetch> prefetches, std::byte* const* places, int64_t row)
      : count_(prefetches.size()) {
    for (size_t i = 0; i < count_; ++i) {
      starts_[i] = reinterpret_cast<uintptr_t>(prefetches[i].operand.Row(places, row)) + prefetches[i].ahead;
    }
  }

  // For a block of the largest size.
  HWY_INLINE void Fetch(int64_t column) const {
    for (size_t i = 0; i < count_; ++i) {
      const char* const at =
          reinterpret_cast<const char*>(starts_[i] + column * sizeof(float));  // NOLINT(*-int-to-ptr)
      _Pragma("GCC unroll 8") for (size_t byte = 0; byte < 8 * sizeof(Floats); byte += 64) hwy::Prefetch(at + byte);
    }
  }

 private:
  size_t count_;
  uintptr_t starts_[kMaxPrefetches];  // Integers, since they may be past the end of a tensor.
};

// Runs the chain on the rows in [begin, end), and the columns in [first_column, columns).
template <int size, bool has_source, bool prefetches = false>
HWY_NOINLINE void RunBlocks(const Chain& chain, std::byte* const* places, int64_t begin, int64_t end,
                            int64_t first_column, int64_t columns) {
  using B = Block<size>;
  constexpr int64_t kElements = B::kVectors * kLanes;
  static_assert(kElements * sizeof(float) <= kBlockBytes);
  const ChainStep* const steps = chain.steps.data();
  const auto first = reinterpret_cast<StepFunction>(steps->code[size]);
  for (int64_t row = begin; row < end; ++row) {
    const auto* const source = has_source ? reinterpret_cast<const float*>(chain.source->Row(places, row)) : nullptr;
    const Prefetcher prefetcher(std::span(chain.prefetches).first(prefetches ? chain.prefetches.size() : 0), places,
                                row);
    for (int64_t column = first_column; column < columns; column += kElements) {
      const size_t count = B::kIsPartial ? std::min(kLanes, columns - column) : kLanes;
      prefetcher.Fetch(column);
      const auto v = [=](int k) HWY_ATTR {
        if (!has_source || k >= B::kVectors) return hn::Zero(kFloat);
        return B::kIsPartial ? hn::LoadN(kFloat, source + column, count)
                             : hn::LoadU(kFloat, source + column + k * kLanes);
      };
      first(steps, places, row, column, count, v(0), v(1), v(2), v(3), v(4), v(5), v(6), v(7));
    }
  }
}

template <bool has_source>
HWY_INLINE void RunAllSizes(const Chain& chain, std::byte* const* places, int64_t begin, int64_t end, int64_t columns) {
  const int64_t after_large = columns & -(8 * kLanes);
  const int64_t after_small = columns & -(2 * kLanes);
  if (after_large > 0) {
    if (chain.prefetches.empty()) {
      RunBlocks<0, has_source>(chain, places, begin, end, 0, after_large);
    } else {
      RunBlocks<0, has_source, true>(chain, places, begin, end, 0, after_large);
    }
  }
  if (after_small > after_large) RunBlocks<1, has_source>(chain, places, begin, end, after_large, after_small);
  if (columns > after_small) RunBlocks<2, has_source>(chain, places, begin, end, after_small, columns);
}

template <bool has_source>
void RunRowsOf(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns) {
  if (chain.reductions.empty()) return RunAllSizes<has_source>(chain, places, 0, rows, columns);
  const auto floats = [places](const Operand& operand, int64_t row) {
    return reinterpret_cast<float*>(operand.Row(places, row));
  };
  for (int64_t row = 0; row < rows; ++row) {
    for (const ChainReduction& reduction : chain.reductions) {
      hn::Store(Splat(reduction.is_sum ? 0 : -kInfinity), kFloat, floats(reduction.partial, 0));
      hn::Store(hn::Zero(kFloat), kFloat, floats(reduction.partial, 0) + kLanes);
    }
    RunAllSizes<has_source>(chain, places, row, row + 1, columns);
    for (const ChainReduction& reduction : chain.reductions) {
      const Floats partial = hn::Load(kFloat, floats(reduction.partial, 0));
      float& result = *floats(reduction.result, row);
      if (reduction.is_sum) {
        result = hn::ReduceSum(kFloat, partial);
      } else {
        const bool has_nan = !hn::AllFalse(kFloat, hn::IsNaN(hn::Load(kFloat, floats(reduction.partial, 0) + kLanes)));
        result = has_nan ? kNaN : hn::ReduceMax(kFloat, partial);
      }
    }
  }
}

void RunRows(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns) {
  (chain.source ? RunRowsOf<true> : RunRowsOf<false>)(chain, places, rows, columns);
}

}  // namespace
}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::tiles {

HWY_EXPORT(LaneCount);
HWY_EXPORT(Link);
HWY_EXPORT(RunRows);

int ChainLanes() { return HWY_DYNAMIC_DISPATCH(LaneCount)(); }

void LinkSteps(Chain& chain) { HWY_DYNAMIC_DISPATCH(Link)(chain); }

void RunChain(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(RunRows)(chain, places, rows, columns);
}

void FinishStreaming() { hwy::FlushStream(); }

}  // namespace opexpand::tiles
#endif
