// What each step of a chain does to a block of vectors.
#if defined(OPEXPAND_LOOPS_TILES_LANE_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPEXPAND_LOOPS_TILES_LANE_STEPS_INL_H
#undef OPEXPAND_LOOPS_TILES_LANE_STEPS_INL_H
#else
#define OPEXPAND_LOOPS_TILES_LANE_STEPS_INL_H
#endif

#include "opexpand/loops/tiles/chain.h"
#include "opexpand/loops/tiles/lane_casts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {

// The vectors in the registers, and how they meet memory. A block of size 2 is partial: `count` lanes of one vector.
template <int size>
struct Block {
  static constexpr int kVectors = size == 0 ? 8 : size == 1 ? 2 : 1;
  static constexpr bool kIsPartial = size == 2;

  const ChainStep* step;
  std::byte* const* places;
  int64_t row;
  int64_t column;
  size_t count;
  Floats v[8];

  template <class T>
  HWY_INLINE T* At(const Operand& operand) const {
    return reinterpret_cast<T*>(operand.Row(places, row)) + (column & operand.column_mask);
  }
  HWY_INLINE float Element(const Operand& operand) const { return *reinterpret_cast<float*>(operand.Row(places, row)); }
  template <class D>
  HWY_INLINE hn::Vec<D> Read(D d, const hn::TFromD<D>* from, int vector) const {
    if constexpr (kIsPartial) return hn::LoadN(d, from, count);
    return hn::LoadU(d, from + vector * kLanes);
  }
  template <class D>
  HWY_INLINE void Write(hn::Vec<D> lanes, D d, hn::TFromD<D>* to, int vector) const {
    if constexpr (kIsPartial) return hn::StoreN(lanes, d, to, count);
    hn::StoreU(lanes, d, to + vector * kLanes);
  }
  HWY_INLINE Floats Padded(Floats lanes, float padding) const {
    if constexpr (kIsPartial) return hn::IfThenElse(hn::FirstN(kFloat, count), lanes, Splat(padding));
    return lanes;
  }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): k is declared here.
#define OPEXPAND_EACH_VECTOR(k, block) _Pragma("GCC unroll 8") for (int k = 0; k < (block).kVectors; ++k)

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

template <class T, auto widen>
struct Load {
  static HWY_INLINE void Apply(auto& block) {
    const T* const at = block.template At<T>(block.step->a);
    OPEXPAND_EACH_VECTOR(k, block) block.v[k] = widen(block.Read(hn::Rebind<T, FloatTag>(), at, k));
  }
};

template <class T, auto narrow>
struct Store {
  static HWY_INLINE void Apply(auto& block) {
    T* const at = block.template At<T>(block.step->a);
    OPEXPAND_EACH_VECTOR(k, block) block.Write(narrow(block.v[k]), hn::Rebind<T, FloatTag>(), at, k);
  }
};

struct Stream {
  static HWY_INLINE void Apply(auto& block) {
    float* const at = block.template At<float>(block.step->a);
    if (block.kIsPartial || !hn::IsAligned(kFloat, at)) return Store<float, AsFloats<Floats>>::Apply(block);
    OPEXPAND_EACH_VECTOR(k, block) hn::Stream(block.v[k], kFloat, at + k * kLanes);
  }
};

// An operand's vectors.
template <bool is_splat>
struct Source {
  const float* at = nullptr;
  Floats splat = hn::Zero(kFloat);

  HWY_INLINE Source(const auto& block, const Operand& operand) {
    if constexpr (is_splat)
      splat = Splat(block.Element(operand));
    else
      at = block.template At<float>(operand);
  }
  HWY_INLINE Floats Get(const auto& block, int k) const { return is_splat ? splat : block.Read(kFloat, at, k); }
};

// v = Formula()(v, a, b), of which `operands` come from memory.
template <class Formula, int operands, bool a_is_splat = false, bool b_is_splat = false>
struct Map {
  static HWY_INLINE void Apply(auto& block) {
    const Source<a_is_splat> a(block, block.step->a);
    const Source<b_is_splat> b(block, block.step->b);
    OPEXPAND_EACH_VECTOR(k, block) {
      const Floats x = block.v[k];
      block.v[k] = Formula()(x, operands > 0 ? a.Get(block, k) : x, operands > 1 ? b.Get(block, k) : x);
    }
  }
};

template <class Formula>
using Unary = Map<Formula, 0>;
struct BlockExp {
  template <class B>
  static HWY_INLINE void Apply(B& block) {
    if (HWY_LIKELY(hn::AllFalse(kInt, hn::Gt(LargestMagnitude<B::kVectors>(block.v), AsInts(Splat(kModerateExp)))))) {
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = ExpOfModerate(block.v[k]);
    } else {
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = Exp(block.v[k]);
    }
  }
};

template <class Function>
struct Ranged {
  static HWY_INLINE void Apply(auto& block) {
    auto inside = InRangeOf<Function>(block.v[0]);
    OPEXPAND_EACH_VECTOR(k, block) inside = hn::And(inside, InRangeOf<Function>(block.v[k]));
    if (HWY_LIKELY(block.kVectors == 8 && hn::AllTrue(kFloat, inside))) {
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = Function::Of(block.v[k]);
    } else {
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = OfAnyLanes<Function>(block.Padded(block.v[k], 1));
    }
  }
};

struct DivByReciprocal {
  static HWY_INLINE void Apply(auto& block) {
    // Whether the reciprocal is normal, by its exponent, since the vector units are busy.
    const auto bits = hwy::BitCastScalar<uint32_t>(block.Element(block.step->b));
    if (HWY_LIKELY((bits >> 23 & 0xFF) - 1 < 0xFE)) {
      const Floats reciprocal = Splat(block.Element(block.step->b));
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = hn::Mul(block.v[k], reciprocal);
    } else {
      OPEXPAND_EACH_VECTOR(k, block) block.v[k] = hn::Div(block.v[k], Splat(block.Element(block.step->a)));
    }
  }
};

template <bool squares>
struct Sum {
  template <class B>
  static HWY_INLINE void Apply(B& block) {
    float* const at = reinterpret_cast<float*>(block.places[block.step->a.place]);
    const Floats sum = squares ? SumOfSquares<B::kVectors>(block.v) : SumOf<B::kVectors>(block.v);
    hn::Store(hn::Add(hn::Load(kFloat, at), block.Padded(sum, 0)), kFloat, at);
  }
};

// Keeps the maximum and the NaN lanes in two vectors, since one would double the wait from block to block.
struct Maximum {
  template <class B>
  static HWY_INLINE void Apply(B& block) {
    float* const at = reinterpret_cast<float*>(block.places[block.step->a.place]);
    hn::Store(hn::Max(hn::Load(kFloat, at), block.Padded(MaxOf<B::kVectors>(block.v), -kInfinity)), kFloat, at);
    hn::Store(hn::Or(hn::Load(kFloat, at + kLanes), block.Padded(AnyNaN<B::kVectors>(block.v), 0)), kFloat,
              at + kLanes);
  }
};

}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
