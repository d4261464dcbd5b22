#include "opexpand/kernels/products/rounded.h"

#include <algorithm>
#include <array>

#include "opexpand/kernels/products/inner_loops.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/rounded.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

// For where no loop is generated: one row by one vector. A chunk's products are summed in 16 bits, which 8 * 2 * 15 *
// 128 fits.
Floats OneVector(const RoundedPass& pass, const CodeFormat& format, int64_t column) {
  const int64_t chunk = RoundedChunk(format.block);
  const ChunkFactors* factors = pass.factors;
  const std::byte* header = pass.header + column * format.header_width();
  const std::byte* b = pass.b + column * kWordBytes;
  Floats sum = hn::Zero(kTag<float>);
  for (int64_t k = 0; k < pass.depth; ++factors) {
    if (k > 0 && k % format.block == 0) {
      header += format.block_bytes() * kPanelColumns;
      b += format.header_bytes() * kPanelColumns;
    }
    auto dots = hn::Zero(kTag<int16_t>);
    for (const int64_t end = k + chunk; k < end; b += kPanelRowBytes) {
      for (int shift = 0; shift < 8; shift += 4, k += kWordBytes) {
        const auto codes = hn::And(hn::ShiftRightSame(LoadAt<int32_t>(b), shift), hn::Set(kTag<int32_t>, 0x0F0F0F0F));
        const auto left = SplatAt<int32_t>(Advance(pass.a, k));
        dots = hn::Add(dots, hn::SatWidenMulPairwiseAdd(kTag<int16_t>, hn::BitCast(kTag<uint8_t>, codes),
                                                        hn::BitCast(kTag<int8_t>, left)));
      }
    }
    const Floats whole =
        hn::ConvertTo(kTag<float>, hn::WidenMulPairwiseAdd(kTag<int32_t>, dots, hn::Set(kTag<int16_t>, 1)));
    const Floats zero = format.has_zeros ? LoadFloats(format.header, header + format.header_width() * kPanelColumns)
                                         : hn::Set(kTag<float>, 1);
    sum = hn::MulAdd(hn::NegMulAdd(zero, hn::Set(kTag<float>, factors->sum), whole),
                     hn::Mul(LoadFloats(format.header, header), hn::Set(kTag<float>, factors->scale)), sum);
  }
  return sum;
}

// UBSan would look for a signature in front of generated code.
[[gnu::no_sanitize("undefined")]] void RunTile(RoundedPass pass, const CodeFormat& format, RoundedTile tile) {
  if (const RoundedLoop loop = GeneratedRoundedLoop(kLanes, tile)) return loop(pass);
  for (int row = 0; row < tile.rows; ++row, pass.a += pass.depth, pass.factors += pass.depth / tile.chunk) {
    for (int vector = 0; vector < tile.vectors; ++vector) {
      hn::StoreU(OneVector(pass, format, vector * kLanes), kTag<float>,
                 pass.c + row * pass.c_row / kWordBytes + vector * kLanes);
    }
  }
}

void MultiplyRoundedHere(const RoundedMultiplication& work) {
  constexpr int64_t kRows = MostRoundedRows(kLanes);
  const CodeFormat& format = work.b.codes;
  const auto chunk = static_cast<int>(RoundedChunk(format.block));
  const int64_t chunks = work.depth / chunk;
  const int64_t rows_at_once = DivideUp(work.rows, DivideUp(work.rows, kRows));
  const int vectors = work.rows <= kRows / 2 ? kPanelVectors : 2;
  std::array<float, kRows * kPanelColumns> last;
  for (int64_t column = 0; column < work.columns; column += vectors * kLanes) {
    const bool is_whole = column + vectors * kLanes <= work.columns;
    const std::byte* const panel = work.b.data + column / kPanelColumns * work.b.panel_bytes;
    for (int64_t row = 0; row < work.rows; row += rows_at_once) {
      const auto rows = static_cast<int>(std::min(rows_at_once, work.rows - row));
      float* const c = work.c + row * work.c_row + column;
      RunTile({.a = work.a + row * work.depth,
               .factors = work.factors + row * chunks,
               .depth = work.depth,
               .header = panel + column % kPanelColumns * format.header_width(),
               .b = panel + format.header_bytes() * kPanelColumns + column % kPanelColumns * kWordBytes,
               .block = format.block,
               .c = is_whole ? c : last.data(),
               .c_row = is_whole ? work.c_row * kWordBytes : kPanelRowBytes},
              format, {rows, vectors, chunk, format.has_zeros, format.header});
      for (int i = 0; i < rows && !is_whole; ++i)
        std::copy_n(&last[i * kPanelColumns], work.columns - column, c + i * work.c_row);
    }
  }
}

void SumChunksHere(const int8_t* codes, const float* scales, int64_t chunks, int64_t chunk, int64_t chunks_per_scale,
                   const CodeFormat& weights, ChunkFactors* factors) {
  const float zero = weights.has_zeros ? 1 : weights.zero;
  for (int64_t i = 0; i < chunks; i += chunks_per_scale, ++scales) {
    for (int64_t j = 0; j < chunks_per_scale; ++j, codes += chunk) {
      const hn::Full64<int8_t> eight;
      const hn::Rebind<int16_t, decltype(eight)> wide;
      auto sums = hn::Zero(wide);
      for (int64_t k = 0; k < chunk; k += 8) sums = hn::Add(sums, hn::PromoteTo(wide, hn::LoadU(eight, codes + k)));
      const int16_t sum = hn::ReduceSum(wide, sums);
      factors[i + j] = {*scales, zero * static_cast<float>(sum)};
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
               const CodeFormat& weights, ChunkFactors* factors) {
  HWY_DYNAMIC_DISPATCH(SumChunksHere)(codes, scales, chunks, chunk, chunks_per_scale, weights, factors);
}

}  // namespace opexpand::products
#endif
