#include "opexpand/kernels/products/codes.h"

#include <algorithm>

#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/codes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats LookUp(const float* table, Vector<int32_t> codes) {
  if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(hn::LoadU(kTag<float>, table), hn::IndicesFromVec(kTag<float>, codes));
  } else if constexpr (kLanes == 8) {
    return hn::TwoTablesLookupLanes(kTag<float>, hn::LoadU(kTag<float>, table), hn::LoadU(kTag<float>, table + kLanes),
                                    hn::IndicesFromVec(kTag<float>, codes));
  } else {
    return hn::GatherIndex(kTag<float>, table, codes);
  }
}

// One vector of columns of a block.
template <int kBits, bool kLooksUp>
struct Block {
  static constexpr int kPerWord = 32 / kBits;

  Block() = default;
  HWY_INLINE Block(const std::byte* block, const CodeFormat& format, int vector)
      : header(block + vector * kLanes * format.header_width()),
        words(block + format.header_bytes() * kPanelColumns + vector * kVectorBytes),
        zero(format.has_zeros ? LoadFloats(format.header, header + format.header_width() * kPanelColumns)
                              : hn::Set(kTag<float>, format.zero)) {}

  HWY_INLINE Vector<int32_t> WordAt(int64_t k) const { return LoadAt<int32_t>(words + k / kPerWord * kPanelRowBytes); }
  // Of a word's code with this index.
  HWY_INLINE Floats LessZero(Vector<int32_t> word, int index, const float* table) const {
    const auto codes =
        hn::And(hn::ShiftRightSame(word, index % 4 * 8 + index / 4 * 4), hn::Set(kTag<int32_t>, (1 << kBits) - 1));
    return hn::Sub(kLooksUp ? LookUp(table, codes) : hn::ConvertTo(kTag<float>, codes), zero);
  }

  const std::byte* header;
  const std::byte* words;
  Floats zero;
};

template <class Codes>
void Decode(const std::byte* panel, const CodeFormat format, int64_t first, int64_t words, std::byte* to) {
  const int64_t block_bytes = format.block_bytes() * kPanelColumns;
  const int64_t offsets_at = (format.header_bytes() - format.header_width()) * kPanelColumns;
  const std::byte* block = panel + first / format.block * block_bytes;
  for (int64_t done = 0; done < words; done += format.block, block += block_bytes) {
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      const Codes codes(block, format, vector);
      const Floats scale = LoadFloats(format.header, codes.header);
      const Floats offset =
          format.has_offsets ? LoadFloats(format.header, codes.header + offsets_at) : hn::Zero(kTag<float>);
      auto* row = reinterpret_cast<float*>(to + done * kPanelRowBytes + vector * kVectorBytes);
      for (int64_t k = 0; k < format.block; k += Codes::kPerWord) {
        const auto word = codes.WordAt(k);
        OPEXPAND_UNROLLED
        for (int i = 0; i < Codes::kPerWord; ++i, row += kPanelColumns) {
          hn::Store(hn::MulAdd(codes.LessZero(word, i, format.table), scale, offset), kTag<float>, row);
        }
      }
    }
  }
}

// A block's products are summed first, and then scaled.
template <class Codes, int kRows>
void MultiplyRows(const Multiplication& work) {
  const CodeFormat format = work.b.codes;
  const int64_t block_bytes = format.block_bytes() * kPanelColumns;
  // Four sums at least, so that they don't wait for each other.
  constexpr int kParts = kRows * kPanelVectors < 4 ? 2 : 1;
  for (int64_t column = 0; column < work.columns; column += kPanelColumns) {
    const std::byte* block = work.b.data + column / kPanelColumns * work.b.panel_bytes;
    Floats totals[kRows][kPanelVectors];
    OPEXPAND_UNROLLED
    for (int i = 0; i < kRows * kPanelVectors; ++i)
      totals[i / kPanelVectors][i % kPanelVectors] = hn::Zero(kTag<float>);
    for (int64_t first = 0; first < work.run_words; first += format.block, block += block_bytes) {
      Codes codes[kPanelVectors];
      Floats sums[kRows * kParts][kPanelVectors];
      OPEXPAND_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        codes[v] = Codes(block, format, v);
        OPEXPAND_UNROLLED
        for (int i = 0; i < kRows * kParts; ++i) sums[i][v] = hn::Zero(kTag<float>);
      }
      for (int64_t k = 0; k < format.block; k += Codes::kPerWord) {
        const std::byte* const left = work.a + work.runs[0] + (first + k) * kWordBytes;
        OPEXPAND_UNROLLED
        for (int i = 0; i < Codes::kPerWord; ++i) {
          OPEXPAND_UNROLLED
          for (int v = 0; v < kPanelVectors; ++v) {
            const Floats weights = codes[v].LessZero(codes[v].WordAt(k), i, format.table);
            OPEXPAND_UNROLLED
            for (int row = 0; row < kRows; ++row) {
              Floats& sum = sums[row * kParts + i % kParts][v];
              sum = hn::MulAdd(SplatAt<float>(left + work.rows[row] + i * kWordBytes), weights, sum);
            }
          }
        }
      }
      OPEXPAND_UNROLLED
      for (int i = 0; i < kRows * kPanelVectors; ++i) {
        const int row = i / kPanelVectors;
        const int v = i % kPanelVectors;
        const Floats sum = kParts == 1 ? sums[row][v] : hn::Add(sums[0][v], sums[kParts - 1][v]);
        totals[row][v] = hn::MulAdd(sum, LoadFloats(format.header, codes[v].header), totals[row][v]);
      }
    }
    OPEXPAND_UNROLLED
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      const int64_t at = column + i % kPanelVectors * kLanes;
      if (at >= work.columns) continue;
      StoreUpTo(totals[i / kPanelVectors][i % kPanelVectors],
                static_cast<float*>(work.c) + i / kPanelVectors * work.c_row + at, work.columns - at);
    }
  }
}

template <class Use>
HWY_INLINE void WithBlockType(const CodeFormat& format, const Use& use) {
  if (format.bits == 8) return use.template operator()<Block<8, false>>();
  if (format.table != nullptr) return use.template operator()<Block<4, true>>();
  use.template operator()<Block<4, false>>();
}

void DecodeBlocksHere(const std::byte* panel, const CodeFormat& format, int64_t first, int64_t words, std::byte* to) {
  WithBlockType(format, [&]<class Codes>() { Decode<Codes>(panel, format, first, words, to); });
}

void MultiplyByCodesHere(const Multiplication& work) {
  WithBlockType(work.b.codes, [&]<class Codes>() {
    (work.rows.size() == 1 ? MultiplyRows<Codes, 1> : MultiplyRows<Codes, 2>)(work);
  });
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {

HWY_EXPORT(DecodeBlocksHere);
HWY_EXPORT(MultiplyByCodesHere);

void DecodeBlocks(const std::byte* panel, const CodeFormat& format, int64_t first, int64_t words, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(DecodeBlocksHere)(panel, format, first, words, to);
}

bool IsForCodesInRegisters(const Multiplication& work) {
  return work.b.coding == Panels::Coding::kCodes && work.rows.size() <= 2 && work.runs.size() == 1 &&
         work.bias == nullptr && !work.b.codes.has_offsets && work.run_words % work.b.codes.block == 0;
}

void MultiplyByCodesInRegisters(const Multiplication& work) { HWY_DYNAMIC_DISPATCH(MultiplyByCodesHere)(work); }

}  // namespace opexpand::products
#endif
