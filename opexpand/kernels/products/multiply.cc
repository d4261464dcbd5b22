#include "opexpand/kernels/products/multiply.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "opexpand/kernels/products/codes.h"
#include "opexpand/kernels/products/inner_loops.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/multiply.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

using Coding = Panels::Coding;

// In words: what stays in the L2 cache of the left factor, and in the L1 cache of the right one.
constexpr int64_t kLeftWords = int64_t{48} * 1024;
constexpr int64_t kRightWords = kLanes == 16 ? 8192 : 4096;
// Floats are summed so many at a time, which rounds less than one long sum does. Narrow panels then fit the L1 cache.
constexpr int64_t kFloatTerms = kLanes == 16 ? 384 : 256;
constexpr int64_t kRowsAtOnce = 64;
// A part of codes is rounded up to whole blocks.
constexpr int64_t kBufferWords =
    std::max(kRightWords + 8 * kLanes * CodeFormat::kLargestBlock, 8 * kLanes * kFloatTerms);

constexpr int VectorsFor(int64_t rows) { return WideVectors(rows, kPanelVectors); }

struct OfFloats {
  using Word = float;
  static HWY_INLINE Floats MulAdd(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};
struct OfInts {
  using Word = int32_t;
  using V = Vector<Word>;
  static HWY_INLINE V MulAdd(V a, V b, V sum) { return hn::Add(sum, hn::Mul(a, b)); }
};
struct OfPairs {
  using Word = int32_t;
  using V = Vector<Word>;
  static HWY_INLINE V MulAdd(V a, V b, V sum) {
    return hn::Add(sum,
                   hn::WidenMulPairwiseAdd(kTag<Word>, hn::BitCast(kTag<int16_t>, a), hn::BitCast(kTag<int16_t>, b)));
  }
};
struct OfQuads {
  using Word = int32_t;
  using V = Vector<Word>;
  static HWY_INLINE V MulAdd(V a, V b, V sum) {
    return hn::SumOfMulQuadAccumulate(kTag<Word>, hn::BitCast(kTag<uint8_t>, a), hn::BitCast(kTag<int8_t>, b), sum);
  }
};

// For where no loop is generated.
template <class Op, int kR, int kV>
HWY_NOINLINE void Kernel(const MatrixPass& pass) {
  using Word = typename Op::Word;
  Vector<Word> sums[kR][kV];
  OPEXPAND_UNROLLED
  for (int i = 0; i < kR * kV; ++i) sums[i / kV][i % kV] = hn::Zero(kTag<Word>);
  const std::byte* b = pass.b;
  const std::byte* ahead = pass.ahead;
  const int64_t* run = pass.runs;
  for (int64_t left = pass.words, skipped = pass.skipped; left > 0; ++run, skipped = 0) {
    const int64_t words = std::min(left, pass.run_words - skipped);
    left -= words;
    const std::byte* ends[kR];
    OPEXPAND_UNROLLED
    for (int r = 0; r < kR; ++r) ends[r] = pass.a + pass.rows[r] + *run + (skipped + words) * kWordBytes;
    for (int64_t at = -words * kWordBytes; at != 0; at += kWordBytes, b += pass.row_bytes, ahead += pass.ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      Vector<Word> right[kV];
      OPEXPAND_UNROLLED
      for (int v = 0; v < kV; ++v) {
        right[v] = LoadAt<Word>(b + v / kPanelVectors * pass.panel_bytes + v % kPanelVectors * kVectorBytes);
      }
      OPEXPAND_UNROLLED
      for (int r = 0; r < kR; ++r) {
        const Vector<Word> factor = SplatAt<Word>(ends[r] + at);
        OPEXPAND_UNROLLED
        for (int v = 0; v < kV; ++v) sums[r][v] = Op::MulAdd(factor, right[v], sums[r][v]);
      }
    }
  }
  std::byte* const c = pass.c;
  const int64_t c_row = pass.c_row;
  const int64_t last_lanes = pass.last_lanes;
  if (pass.earlier != nullptr) {
    OPEXPAND_UNROLLED
    for (int i = 0; i < kR * kV; ++i) {
      const auto* const earlier =
          reinterpret_cast<const Word*>(pass.earlier + i / kV * pass.earlier_row) + i % kV * kLanes;
      sums[i / kV][i % kV] = hn::Add(sums[i / kV][i % kV], LoadUpTo(earlier, i % kV + 1 < kV ? kLanes : last_lanes));
    }
  }
  OPEXPAND_UNROLLED
  for (int r = 0; r < kR; ++r) {
    OPEXPAND_UNROLLED
    for (int v = 0; v < kV; ++v) {
      StoreUpTo(sums[r][v], reinterpret_cast<Word*>(c + r * c_row) + v * kLanes, v + 1 < kV ? kLanes : last_lanes);
    }
  }
}

template <class Op>
MatrixLoop CompiledLoop(int64_t rows, int64_t vectors) {
  if (vectors > kPanelVectors) return rows == 1 ? Kernel<Op, 1, VectorsFor(1)> : Kernel<Op, 2, VectorsFor(2)>;
  static constexpr auto kTable = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array<MatrixLoop, sizeof...(i)>{Kernel<Op, i / kPanelVectors + 1, i % kPanelVectors + 1>...};
  }(std::make_integer_sequence<int, kMostRows * kPanelVectors>());
  return kTable[(rows - 1) * kPanelVectors + vectors - 1];
}

std::pair<MatrixLoop, int64_t> LoopAndLastLanesHere(Arithmetic arithmetic, int64_t rows, int64_t columns) {
  const int64_t vectors = DivideUp(columns, kLanes);
  MatrixLoop loop = GeneratedMatrixLoop(kLanes, arithmetic, static_cast<int>(rows), static_cast<int>(vectors));
  if (loop == nullptr) {
    loop = (arithmetic == Arithmetic::kFloats  ? CompiledLoop<OfFloats>
            : arithmetic == Arithmetic::kInts  ? CompiledLoop<OfInts>
            : arithmetic == Arithmetic::kPairs ? CompiledLoop<OfPairs>
                                               : CompiledLoop<OfQuads>)(rows, vectors);
  }
  return {loop, columns - (vectors - 1) * kLanes};
}

// Both `first` and `words` count pairs, and are even.
void WidenBytes(const std::byte* panel, int64_t first, int64_t words, std::byte* to) {
  const std::byte* from = panel + (1 + first / 2) * kPanelRowBytes;
  for (int64_t word = 0; word < words; word += 2, from += kPanelRowBytes, to += 2 * kPanelRowBytes) {
    OPEXPAND_UNROLLED
    for (int64_t at = 0; at < kPanelRowBytes; at += kVectorBytes) {
      const auto zeros = LoadAt<int16_t>(panel + at);
      const auto bytes = LoadAt<int16_t>(from + at);
      auto* const row = reinterpret_cast<int16_t*>(to + at);
      hn::Store(PairsOf(bytes, zeros, false), kTag<int16_t>, row);
      hn::Store(PairsOf(bytes, zeros, true), kTag<int16_t>, row + 2 * kPanelColumns);
    }
  }
}

template <DType kStored>
void WidenHalves(const std::byte* from, int64_t words, std::byte* to) {
  for (const std::byte* const end = to + words * kPanelRowBytes; to < end;) {
    OPEXPAND_UNROLLED
    for (int i = 0; i < kPanelVectors; ++i, from += kVectorBytes / 2, to += kVectorBytes) {
      hn::Store(LoadFloats(kStored, from), kTag<float>, reinterpret_cast<float*>(to));
    }
  }
}

// That of the innermost loop, if it reads the panels as they lie; nullopt if they are decoded for it.
std::optional<Arithmetic> ArithmeticInPlace(const Multiplication& work) {
  const Coding coding = work.b.coding;
  if (work.arithmetic == Arithmetic::kQuads) return work.b.has_small_bytes ? Arithmetic::kSmallQuads : work.arithmetic;
  if (coding == Coding::kWords) return work.arithmetic;
  if ((coding != Coding::kFloat16 && coding != Coding::kBFloat16) || std::ssize(work.rows) > kMostRows) {
    return std::nullopt;
  }
  const Arithmetic widening = coding == Coding::kFloat16 ? Arithmetic::kByFloat16 : Arithmetic::kByBFloat16;
  return GeneratedMatrixLoop(kLanes, widening, 1, 1) != nullptr ? std::optional(widening) : std::nullopt;
}

class Multiplier {
 public:
  explicit Multiplier(const Multiplication& work)
      : work_(work),
        b_(work.b),
        rows_(std::ssize(work.rows)),
        depth_(std::ssize(work.runs) * work.run_words),
        in_place_(ArithmeticInPlace(work)) {}

  void Run() {
    const int64_t wide = VectorsFor(rows_) * kLanes;
    const int64_t unit = b_.coding == Coding::kCodes ? b_.codes.block : 16;
    const auto even_part = [&](int64_t most) {
      return RoundUp(DivideUp(std::max<int64_t>(depth_, 1), DivideUp(std::max<int64_t>(depth_, 1), most)), unit);
    };
    const bool has_floats = work_.arithmetic == Arithmetic::kFloats;
    // Rows that lie as they were computed are read once, in their order, for all their panels.
    const bool lies_in_rows = b_.coding == Coding::kWords && b_.row_bytes > kPanelRowBytes;
    const int64_t inner =
        even_part(b_.coding == Coding::kCodes || (!in_place_ && rows_ <= 2 && !has_floats) ? kRightWords / wide
                  : lies_in_rows                                                           ? kRowsAtOnce
                  : has_floats ? kFloatTerms
                               : kRightWords / kPanelColumns);
    const int64_t outer = lies_in_rows ? inner : std::max<int64_t>(1, kLeftWords / rows_ / inner) * inner;
    for (int64_t begin = 0; begin == 0 || begin < depth_; begin += outer) {
      const int64_t end = std::min(depth_, begin + outer);
      for (int64_t column = 0, width = 0; column < work_.columns; column += width) {
        const int64_t left = work_.columns - column;
        width = left >= wide ? wide : std::min(left, kPanelColumns);
        for (int64_t first = begin; first == 0 || first < end; first += inner) {
          const std::byte* next = first + inner < end || lies_in_rows ? Start(column, first + inner)
                                  : width < left                      ? Start(column + width, begin)
                                  : end < depth_                      ? Start(0, end)
                                                                      : Start(column + width, 0);
          RunPart(column, width, first, std::min(inner, end - first), next);
        }
      }
    }
  }

 private:
  bool is_strided() const { return b_.coding == Coding::kStrided || b_.coding == Coding::kColumns; }
  const std::byte* PanelOf(int64_t column) const { return b_.data + column / kPanelColumns * b_.panel_bytes; }

  int64_t BytesOf(int64_t words) const {
    if (b_.coding == Coding::kCodes) return words / b_.codes.block * b_.codes.block_bytes() * kPanelColumns;
    return (b_.coding == Coding::kBytes && !in_place_ ? words / 2 : words) * b_.row_bytes;
  }

  const std::byte* Start(int64_t column, int64_t word) const {
    return PanelOf(column) + BytesOf(word) + (b_.coding == Coding::kBytes ? kPanelRowBytes : 0);
  }

  void Decode(int64_t column, int64_t first, int64_t words, std::byte* to) const {
    if (b_.coding == Coding::kBytes) return WidenBytes(PanelOf(column), first, words, to);
    if (b_.coding == Coding::kFloat16) return WidenHalves<DType::kFloat16>(Start(column, first), words, to);
    if (b_.coding == Coding::kBFloat16) return WidenHalves<DType::kBFloat16>(Start(column, first), words, to);
    if (is_strided()) {
      return CopyPanel(Start(column, first), b_.row_bytes, b_.column_bytes, words,
                       std::min(kPanelColumns, work_.columns - column), to, kPanelColumns);
    }
    DecodeBlocks(PanelOf(column), b_.codes, first, words, to);
  }

  // What the left factor's zero point takes from each sum.
  const std::byte* Corrections(int64_t column, int64_t width) {
    auto* const corrections = reinterpret_cast<int32_t*>(buffer_.data());
    for (int64_t i = 0; i < width; i += kLanes) {
      const auto sums = LoadAt<int32_t>(PanelOf(column + i) + i % kPanelColumns * kWordBytes);
      hn::Store(hn::Mul(sums, hn::Set(kTag<int32_t>, -work_.a_zero)), kTag<int32_t>, corrections + i);
    }
    return buffer_.data();
  }

  void RunPart(int64_t column, int64_t width, int64_t first, int64_t words, const std::byte* next) {
    const PanelLoops loops(in_place_.value_or(work_.arithmetic), rows_, width);
    const int64_t run = words == 0 ? 0 : first / work_.run_words;

    MatrixPass pass = {.a = work_.a,
                       .rows = work_.rows.data(),
                       .runs = work_.runs.data() + run,
                       .run_words = work_.run_words,
                       .skipped = first - run * work_.run_words,
                       .words = words,
                       .b = Start(column, first),
                       .panel_bytes = b_.panel_bytes,
                       .row_bytes = b_.row_bytes,
                       .c = Advance(work_.c, column * kWordBytes),
                       .c_row = work_.c_row * kWordBytes,
                       .ahead = !is_strided() ? next : buffer_.data(),
                       .ahead_step = !is_strided() && words > 0 && width <= kPanelColumns
                                         ? DivideUp(BytesOf(words), words * loops.groups())
                                         : 0};
    if (!in_place_) {
      pass.b = buffer_.data();
      pass.row_bytes = kPanelRowBytes;
      pass.panel_bytes = kPanelRowBytes * (b_.coding == Coding::kCodes ? RoundUp(words, b_.codes.block) : words);
      for (int64_t i = 0; i * kPanelColumns < width; ++i) {
        Decode(column + i * kPanelColumns, first, words, buffer_.data() + i * pass.panel_bytes);
      }
    }
    if (first > 0) {
      pass.earlier = pass.c;
      pass.earlier_row = pass.c_row;
    } else if (work_.arithmetic == Arithmetic::kQuads) {
      pass.earlier = Corrections(column, width);
    } else if (work_.bias != nullptr) {
      pass.earlier = Advance(work_.bias, column * kWordBytes);
    }
    loops.Run(pass);
  }

  const Multiplication& work_;
  const Panels& b_;
  const int64_t rows_;
  const int64_t depth_;
  const std::optional<Arithmetic> in_place_;
  alignas(kCacheLine) std::array<std::byte, kBufferWords * kWordBytes> buffer_;
};

// Each lane of the result is the sum of the lanes of one vector.
template <int kCount>
HWY_INLINE Floats SumsOfLanes(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Floats low = SumsOfLanes<kCount / 2>(vectors);
    const Floats high = SumsOfLanes<kCount / 2>(vectors + kCount / 2);
    return hn::Add(hn::ConcatEven(kTag<float>, high, low), hn::ConcatOdd(kTag<float>, high, low));
  }
}

void MultiplyByColumns(const Multiplication& work) {
  constexpr int64_t kFetchAhead = 4096;
  const int64_t depth = work.run_words;
  const int64_t step = work.b.column_bytes;
  const int64_t row_count = std::ssize(work.rows);
  for (int64_t next = 0; next < work.columns; next += kLanes) {
    // The last columns overlap those before.
    const int64_t column = std::min(next, work.columns - kLanes);
    const std::byte* const columns = work.b.data + column * step;
    for (int64_t row = 0; row < row_count; ++row) {
      const std::byte* const left = work.a + work.rows[row];
      Floats sums[kLanes];
      OPEXPAND_UNROLLED
      for (int i = 0; i < kLanes; ++i) sums[i] = hn::Zero(kTag<float>);
      for (int64_t at = 0; at < depth * kWordBytes; at += kVectorBytes) {
        const Floats factor = LoadAt<float>(left + at);
        OPEXPAND_UNROLLED
        for (int i = 0; i < kLanes; ++i) sums[i] = hn::MulAdd(factor, LoadAt<float>(columns + i * step + at), sums[i]);
        if (row > 0) continue;
        OPEXPAND_UNROLLED
        for (int i = 0; i < kLanes * kVectorBytes; i += kCacheLine)
          __builtin_prefetch(columns + kFetchAhead + at * kLanes + i);
      }
      hn::StoreU(SumsOfLanes<kLanes>(sums), kTag<float>, static_cast<float*>(work.c) + row * work.c_row + column);
    }
  }
}

void MultiplyHere(const Multiplication& work) {
  if (work.b.coding == Coding::kColumns && work.columns >= kLanes) return MultiplyByColumns(work);
  if (IsForCodesInRegisters(work)) return MultiplyByCodesInRegisters(work);
  Multiplier(work).Run();
}

VectorUnit VectorUnitHere() {
  const auto generates = [](Arithmetic arithmetic) { return GeneratedMatrixLoop(kLanes, arithmetic, 1, 1) != nullptr; };
  return {kLanes, kPanelColumns, generates(Arithmetic::kQuads), generates(Arithmetic::kPairedFloats)};
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {

HWY_EXPORT(LoopAndLastLanesHere);
HWY_EXPORT(MultiplyHere);
HWY_EXPORT(VectorUnitHere);

PanelLoops::PanelLoops(Arithmetic arithmetic, int64_t rows, int64_t columns)
    : groups_(DivideUp(rows, arithmetic == Arithmetic::kPairedFloats ? kMostPairedRows : kMostRows)),
      fewest_rows_(rows / groups_),
      larger_groups_(rows % groups_) {
  const auto find = HWY_DYNAMIC_POINTER(LoopAndLastLanesHere);
  std::tie(smaller_, last_lanes_) = find(arithmetic, fewest_rows_, columns);
  if (larger_groups_ > 0) larger_ = find(arithmetic, fewest_rows_ + 1, columns).first;
}

// UBSan would look for a signature in front of generated code.
[[gnu::no_sanitize("undefined")]] void PanelLoops::Run(MatrixPass pass) const {
  pass.last_lanes = last_lanes_;
  for (int64_t group = 0; group < groups_; ++group) {
    const int64_t rows = fewest_rows_ + (group < larger_groups_ ? 1 : 0);
    (group < larger_groups_ ? larger_ : smaller_)(pass);
    pass.rows += rows;
    pass.c += rows * pass.c_row;
    if (pass.earlier != nullptr) pass.earlier += rows * pass.earlier_row;
    pass.ahead += pass.words * pass.ahead_step;
  }
}

void Multiply(const Multiplication& work) { HWY_DYNAMIC_DISPATCH(MultiplyHere)(work); }

VectorUnit CurrentVectorUnit() { return HWY_DYNAMIC_DISPATCH(VectorUnitHere)(); }

}  // namespace opexpand::products
#endif
