#include "opexpand/kernels/products/matrix_tiles.h"

#include <algorithm>
#include <memory>

#include "opexpand/kernels/products/multiply.h"
#include "opexpand/kernels/products/paired.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::products {
namespace {

// A tile's result should stay in the L2 cache beside the rows that it reads.
constexpr int64_t kTileRows = 192;
constexpr int64_t kTileColumns = 192;
constexpr int64_t kTileElements = int64_t{32} * 1024;
// With so many, a thread that is ahead can take some from one that has been held up.
constexpr int64_t kManyTiles = 16;
constexpr int64_t kCachedWords = int64_t{1} << 20;
// Fewer multiply-adds are not worth a tile.
constexpr int64_t kTileWork = int64_t{512} * 1024;
// Reading the right factor takes as long as multiplying it by so many rows.
constexpr int64_t kRowsPerRead = 6;
// With fewer rows than that, each thread that reads adds its own bandwidth and cache, so smaller tiles pay.
constexpr int64_t kRowsPerSharedRead = 48;

int64_t CostOfRows(int64_t rows) { return rows < kRowsPerRead ? kRowsPerSharedRead : rows; }

// With the larger half of the first axis that has several.
int64_t HalfOfRows(const AxisInts& sizes) {
  const int64_t outermost = *std::ranges::find_if(sizes, [](int64_t size) { return size > 1; });
  return ElementCount(sizes) / sizes.back() / outermost * DivideUp(outermost, 2);
}

// The tiles of one size: a multiplication for each index of `batch`.
struct TileKind {
  AxisInts batch;
  Ints rows;
  int64_t columns;
};

// Where each row begins.
Ints RowOffsets(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  Ints rows(ElementCount(sizes));
  for (int64_t axis = std::ssize(sizes) - 1, inner = 1; axis >= 0; inner *= sizes[axis--]) {
    // Each pass doubles what is known, so that its sums don't wait for each other.
    for (int64_t known = 1; known < sizes[axis]; known *= 2) {
      const int64_t count = std::min(known, sizes[axis] - known) * inner;
      const int64_t step = known * strides[axis];
      int64_t* const later = rows.data() + known * inner;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) later[i] = rows[i] + step;
    }
  }
  return rows;
}

class MatrixTiles {
 public:
  MatrixTiles(MatrixProduct product, TileGrid grid, AxisInts c_strides)
      : product_(std::move(product)),
        grid_(std::move(grid)),
        c_strides_(std::move(c_strides)),
        panel_columns_(CurrentVectorUnit().panel_columns) {
    const size_t first_row_axis = FirstSharedAxis(product_.sizes, product_.b_strides);
    kinds_.reserve(grid_.kind_count());
    for (int i = 0; i < grid_.kind_count(); ++i) {
      AxisInts sizes = grid_.SizesOfKind(i);
      const int64_t columns = sizes.back();
      Ints rows = RowOffsets(std::span(sizes).first(sizes.size() - 1).subspan(first_row_axis),
                             std::span(product_.a_strides).subspan(first_row_axis));
      sizes.resize(first_row_axis);
      kinds_.push_back({std::move(sizes), std::move(rows), columns});
    }
  }

  // The first kind has the most rows.
  int64_t scratch_bytes() const {
    return IsPaired(kinds_[0]) ? PairedScratchBytes(std::ssize(kinds_[0].rows), depth()) : 0;
  }

  void operator()(const Operands& operands, int64_t tile, void* target, const ThreadScratch& scratch) const {
    if (scratch.is_fresh() && IsPaired(kinds_[0])) ForgetPairedRows(scratch.data());
    const TileKind& kind = kinds_[grid_.KindOf(tile)];
    const int64_t first_column = grid_.Origin(tile, product_.sizes.size() - 1);
    const int64_t group_columns = product_.sizes.back() / product_.groups;
    const std::byte* a = Advance(operands[kLeft], grid_.Offset(tile, product_.a_strides));
    const std::byte* b = Advance(product_.b.data != nullptr ? product_.b.data : operands[kRight],
                                 grid_.Offset(tile, product_.b_strides));
    Multiplication work = {.arithmetic = product_.arithmetic,
                           .rows = kind.rows,
                           .runs = product_.runs,
                           .run_words = product_.run_words,
                           .b = product_.b,
                           .columns = std::min(kind.columns, group_columns),
                           .c_row = c_strides_[c_strides_.size() - 2]};
    if (product_.arithmetic == Arithmetic::kQuads) work.a_zero = ZeroPointOf(operands) ^ product_.a_flip;
    for (int64_t i = 0, count = ElementCount(kind.batch); i < count; ++i) {
      for (int64_t column = first_column; column < first_column + kind.columns; column += group_columns) {
        const int64_t group = column / group_columns;
        work.a = a + OffsetOf(i, kind.batch, product_.a_strides) + group * product_.a_group_bytes;
        work.b.data = b + OffsetOf(i, kind.batch, product_.b_strides) + group * product_.b_group_bytes +
                      column % group_columns / panel_columns_ * work.b.panel_bytes;
        work.bias = operands[kBias] != nullptr ? Advance(operands[kBias], column * kWordBytes) : nullptr;
        work.c = Advance(target, (OffsetOf(i, kind.batch, c_strides_) + column - first_column) * kWordBytes);
        if (IsPaired(kind)) {
          MultiplyPaired(work, Balance(b + work.b.balance_at, depth(), product_.sizes.back()), column, scratch.data());
        } else {
          Multiply(work);
        }
      }
    }
  }

 private:
  int64_t depth() const { return std::ssize(product_.runs) * product_.run_words; }
  bool IsPaired(const TileKind& kind) const {
    return product_.b.balance_at > 0 && std::ssize(kind.rows) >= kLeastPairedRows;
  }

  MatrixProduct product_;
  TileGrid grid_;
  AxisInts c_strides_;
  int64_t panel_columns_;
  boost::container::small_vector<TileKind, 2> kinds_;
};

}  // namespace

int64_t TakeRows(const AxisInts& sizes, int64_t limit, AxisInts& tile) {
  std::fill(tile.begin(), tile.end() - 1, 1);
  int64_t rows = 1;
  for (size_t axis = sizes.size() - 1; axis-- > 0;) {
    tile[axis] = EvenPart(sizes[axis], limit / rows, rows == 1 && limit >= 64 ? 6 : 1);
    rows *= tile[axis];
    if (tile[axis] < sizes[axis]) break;
  }
  return rows;
}

AxisInts MatrixTileSizes(const AxisInts& sizes, int64_t depth, int64_t shared_rows, int64_t column_multiple) {
  const int64_t columns = sizes.back();
  const int64_t all_rows = ElementCount(sizes) / columns;
  depth = std::max<int64_t>(1, depth);
  AxisInts tile(sizes.size());
  const int64_t rows = TakeRows(sizes, std::min(kTileRows, shared_rows), tile);

  // Whole rows where the right factor is small; otherwise a count of tiles that shares out evenly.
  if (depth * columns <= 2 * kTileElements && all_rows >= 64) {
    tile.back() = columns;
  } else {
    const int64_t worthwhile = DivideUp(kTileWork, CostOfRows(rows) * depth);
    const int64_t row_tiles = DivideUp(all_rows, rows);
    const int64_t widest = std::clamp(columns * row_tiles / kManyTiles, kTileColumns / 3, kTileColumns);
    int64_t parts = DivideUp(columns, std::max(widest, worthwhile));
    if (parts * row_tiles % 2 == 1 && columns >= 2 * worthwhile) ++parts;
    tile.back() = std::min(columns, RoundUp(DivideUp(columns, parts), column_multiple));
  }
  const int64_t worth_a_tile = kTileWork / depth / tile.back() * rows / CostOfRows(rows);
  const int64_t shared_out = tile.back() == columns ? std::max<int64_t>(24, DivideUp(all_rows, 4)) : rows;
  const int64_t limit = std::min(
      std::max(std::min(rows, shared_out), worth_a_tile),
      std::max<int64_t>(kTileElements / tile.back(), std::min<int64_t>(rows, tile.back() == columns ? 24 : rows)));
  // Few tiles that two threads can't share evenly are halved, so that each takes its own rows.
  const int64_t count = DivideUp(columns, tile.back());
  const bool is_uneven = limit >= all_rows && count > 1 && DivideUp(count, 2) * tile.back() * 16 > columns * 9;
  if (is_uneven && all_rows >= 4 * kRowsPerRead) {
    TakeRows(sizes, HalfOfRows(sizes), tile);
  } else if (all_rows > 2 * kTileRows && DivideUp(all_rows, limit) * count < 2 * kManyTiles) {
    TakeRows(sizes, std::min(limit, std::max(kTileRows / 2, 2 * worth_a_tile)), tile);
  } else if (limit != rows) {
    TakeRows(sizes, limit, tile);
  }
  return tile;
}

int64_t MatrixTileCost(const AxisInts& tile_sizes, int64_t depth) {
  const int64_t columns = tile_sizes.back();
  const int64_t rows = ElementCount(tile_sizes) / columns;
  return std::min(CostOfRows(rows) * columns, kTaskCost) * (std::min(depth, kTaskCost) / kProductsPerByte + kWordBytes);
}

size_t FirstSharedAxis(const AxisInts& sizes, const AxisInts& b_strides) {
  size_t axis = sizes.size() - 1;
  while (axis > 0 && (b_strides[axis - 1] == 0 || sizes[axis - 1] == 1)) --axis;
  return axis;
}

TiledProduct TileMatrixProduct(MatrixProduct product) {
  const AxisInts& sizes = product.sizes;
  const int64_t depth = std::ssize(product.runs) * product.run_words;
  const int64_t shared_rows =
      ElementCount(std::span(sizes).subspan(FirstSharedAxis(sizes, product.b_strides))) / sizes.back();
  const VectorUnit unit = CurrentVectorUnit();
  const int64_t column_multiple = product.groups > 1 ? sizes.back() / product.groups
                                  : shared_rows <= 2 ? 8 * unit.lanes
                                                     : unit.panel_columns;
  TileGrid grid(sizes, MatrixTileSizes(sizes, depth, shared_rows, column_multiple));
  const int64_t cost = MatrixTileCost(grid.tile_sizes(), depth);
  const bool may_stay_cached =
      ElementCount(sizes) / sizes.back() <= kRowsPerRead && depth * sizes.back() <= kCachedWords;
  return {std::move(grid), cost,
          [product = std::move(product)](const TileGrid& tiles, const AxisInts& c_strides) mutable {
            MatrixTiles kernel(std::move(product), tiles, c_strides);
            const int64_t scratch_bytes = kernel.scratch_bytes();
            return TileKernel{std::move(kernel), scratch_bytes};
          },
          may_stay_cached};
}

}  // namespace opexpand::products
