#include "opexpand/kernels/products/rounded.h"

#include <algorithm>

#include "opexpand/kernels/products/targets.h"
#include "opexpand/loops/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/rounded.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

// One row is bound by memory, and the processor's own prefetching stops at each page.
constexpr int64_t kFetchAhead = 2048;

// Without VNNI, a chunk's products are summed in 16 bits, which 8 * 2 * 15 * 128 fits.
#if HWY_TARGET == HWY_AVX3_DL
using Dots = Vector<int32_t>;
HWY_INLINE Dots AddDots(Vector<uint8_t> codes, Vector<int8_t> a, Dots dots) {
  return hn::SumOfMulQuadAccumulate(kTag<int32_t>, codes, a, dots);
}
HWY_INLINE Vector<int32_t> Widened(Dots dots) { return dots; }
#else
using Dots = Vector<int16_t>;
HWY_INLINE Dots AddDots(Vector<uint8_t> codes, Vector<int8_t> a, Dots dots) {
  return hn::Add(dots, hn::SatWidenMulPairwiseAdd(kTag<int16_t>, codes, a));
}
HWY_INLINE Vector<int32_t> Widened(Dots dots) {
  return hn::WidenMulPairwiseAdd(kTag<int32_t>, dots, hn::Set(kTag<int16_t>, 1));
}
#endif

// Otherwise the compiler regroups the unrolled sums, and runs out of registers.
HWY_INLINE void KeepInOrder([[maybe_unused]] Dots& dots) {
#if HWY_ARCH_X86
  asm("" : "+v"(dots.raw));
#endif
}

// kR rows by kV vectors of one panel.
template <int64_t kChunk, int kR, int kV>
HWY_NOINLINE void Kernel(const RoundedMultiplication& work, int64_t row, int64_t column) {
  const CodeFormat format = work.b.codes;
  const int64_t depth = work.depth;
  const int64_t chunks = depth / kChunk;
  const auto* a = reinterpret_cast<const std::byte*>(work.a + row * depth);
  const ChunkFactors* factors = work.factors + row * chunks;
  const std::byte* b = work.b.data + column / kPanelColumns * work.b.panel_bytes + column % kPanelColumns * kWordBytes;
  const auto low_halves = hn::Set(kTag<int32_t>, 0x0F0F0F0F);
  Floats sums[kR][kV];
  OPEXPAND_UNROLLED
  for (int i = 0; i < kR * kV; ++i) sums[i / kV][i % kV] = hn::Zero(kTag<float>);
  for (const std::byte* const end = a + depth; a < end;) {
    const std::byte* const header = b;
    b += format.header_rows() * kPanelRowBytes;
    for (const std::byte* const block_end = a + format.block; a < block_end; ++factors) {
      Dots dots[kR][kV];
      OPEXPAND_UNROLLED
      for (int i = 0; i < kR * kV; ++i) dots[i / kV][i % kV] = hn::Zero(hn::DFromV<Dots>());
      OPEXPAND_UNROLLED
      for (int64_t k = 0; k < kChunk; k += 8, a += 2 * kWordBytes, b += kPanelRowBytes) {
        OPEXPAND_UNROLLED
        for (int v = 0; v < kV; ++v) {
          if (v * kVectorBytes % kCacheLine == 0) __builtin_prefetch(b + v * kVectorBytes + kFetchAhead);
          const auto packed = LoadAt<int32_t>(b + v * kVectorBytes);
          OPEXPAND_UNROLLED
          for (int half = 0; half < 2; ++half) {
            const auto codes =
                hn::BitCast(kTag<uint8_t>, hn::And(half == 0 ? packed : hn::ShiftRight<4>(packed), low_halves));
            OPEXPAND_UNROLLED
            for (int r = 0; r < kR; ++r) {
              dots[r][v] = AddDots(
                  codes, hn::BitCast(kTag<int8_t>, SplatAt<int32_t>(a + r * depth + half * kWordBytes)), dots[r][v]);
              KeepInOrder(dots[r][v]);
            }
          }
        }
      }
      OPEXPAND_UNROLLED
      for (int v = 0; v < kV; ++v) {
        const Floats scale = LoadAt<float>(header + v * kVectorBytes);
        const Floats zero = format.has_zeros ? LoadAt<float>(header + kPanelRowBytes + v * kVectorBytes)
                                             : hn::Set(kTag<float>, format.zero);
        OPEXPAND_UNROLLED
        for (int r = 0; r < kR; ++r) {
          const ChunkFactors& own = factors[r * chunks];
          const Floats centred =
              hn::NegMulAdd(zero, hn::Set(kTag<float>, own.sum), hn::ConvertTo(kTag<float>, Widened(dots[r][v])));
          sums[r][v] = hn::MulAdd(centred, hn::Mul(scale, hn::Set(kTag<float>, own.scale)), sums[r][v]);
        }
      }
    }
  }
  OPEXPAND_UNROLLED
  for (int i = 0; i < kR * kV; ++i) {
    const int64_t at = column + i % kV * kLanes;
    if (at < work.columns) {
      StoreUpTo(sums[i / kV][i % kV], work.c + (row + i / kV) * work.c_row + at, work.columns - at);
    }
  }
}

template <int64_t kChunk>
void MultiplyByChunks(const RoundedMultiplication& work) {
  constexpr int kRows = 4;
  constexpr int kVectors = kPanelVectors / 2;
  for (int64_t panel = 0; panel < work.columns; panel += kPanelColumns) {
    int64_t row = 0;
    for (; row + kRows <= work.rows; row += kRows) {
      for (int64_t column = panel; column < std::min(panel + kPanelColumns, work.columns);
           column += kVectors * kLanes) {
        Kernel<kChunk, kRows, kVectors>(work, row, column);
      }
    }
    for (; row < work.rows; ++row) Kernel<kChunk, 1, kPanelVectors>(work, row, panel);
  }
}

void MultiplyRoundedHere(const RoundedMultiplication& work) {
  const int64_t chunk = RoundedChunk(work.b.codes.block);
  (chunk == 32 ? MultiplyByChunks<32> : chunk == 16 ? MultiplyByChunks<16> : MultiplyByChunks<8>)(work);
}

void SumChunksHere(const int8_t* codes, const float* scales, int64_t chunks, int64_t chunk, int64_t chunks_per_scale,
                   ChunkFactors* factors) {
  for (int64_t i = 0; i < chunks; i += chunks_per_scale, ++scales) {
    for (int64_t j = 0; j < chunks_per_scale; ++j, codes += chunk) {
      const hn::Full64<int8_t> eight;
      const hn::Rebind<int16_t, decltype(eight)> wide;
      auto sums = hn::Zero(wide);
      for (int64_t k = 0; k < chunk; k += 8) sums = hn::Add(sums, hn::PromoteTo(wide, hn::LoadU(eight, codes + k)));
      const int16_t sum = hn::ReduceSum(wide, sums);
      factors[i + j] = {*scales, static_cast<float>(sum)};
    }
  }
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {

HWY_EXPORT(MultiplyRoundedHere);
HWY_EXPORT(SumChunksHere);

void MultiplyRounded(const RoundedMultiplication& work) { HWY_DYNAMIC_DISPATCH(MultiplyRoundedHere)(work); }

void SumChunks(const int8_t* codes, const float* scales, int64_t chunks, int64_t chunk, int64_t chunks_per_scale,
               ChunkFactors* factors) {
  HWY_DYNAMIC_DISPATCH(SumChunksHere)(codes, scales, chunks, chunk, chunks_per_scale, factors);
}

}  // namespace opexpand::products
#endif
