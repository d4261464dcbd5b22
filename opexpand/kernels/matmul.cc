// MatMul, tile by tile: on oneDNN for float32, and in plain loops for other types and for tiny matrices.
#include <algorithm>
#include <optional>

#include "opexpand/kernels/onednn.h"
#include "opexpand/kernels/tiled_product.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

// A tile's result should stay in the L2 cache beside the rows of A that it reads.
constexpr int64_t kTileRows = 256;
constexpr int64_t kTileColumns = 192;
constexpr int64_t kTileElements = int64_t{48} * 1024;
// In multiply-adds. Less than the first is not worth a tile, and less than the second not a call of oneDNN.
constexpr int64_t kTileWork = int64_t{512} * 1024;
constexpr int64_t kDnnlWork = 512;

struct Strides {
  int64_t row;
  int64_t column;
};

// C[rows, columns] = A[rows, depth] B[depth, columns].
struct Gemm {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Strides a;
  Strides b;
  int64_t c_row;
};

// The stride along an axis of size 1 is free. It is chosen to make the matrix lie row by row if it can.
Strides Normalized(int64_t rows, int64_t columns, Strides strides) {
  if (columns == 1) strides.column = 1;
  if (rows == 1) strides.row = strides.column == 1 ? columns : 1;
  return strides;
}

DnnlLayout MatrixLayout(int64_t rows, int64_t columns, Strides strides) {
  strides = Normalized(rows, columns, strides);
  return FloatLayout({rows, columns}, {strides.row, strides.column});
}

// Constant weights are stored as panels of columns, four vectors wide.
struct Panels {
  int64_t columns;
  dnnl::memory::format_tag tag;
};

std::optional<Panels> MachinePanels() {
  const auto has = [](dnnl::cpu_isa isa) {
    return (static_cast<int>(dnnl::get_effective_cpu_isa()) & static_cast<int>(isa)) == static_cast<int>(isa);
  };
  if (has(dnnl::cpu_isa::avx512_core)) return Panels{64, dnnl::memory::format_tag::BA16a64b};
  if (has(dnnl::cpu_isa::avx2)) return Panels{32, dnnl::memory::format_tag::BA16a32b};
  return std::nullopt;
}

template <class T>
void MultiplyInLoops(const Gemm& gemm, const void* a, const void* b, void* c) {
  const int64_t columns = gemm.columns;
  for (int64_t r = 0; r < gemm.rows; ++r) {
    T* sums = static_cast<T*>(c) + r * gemm.c_row;
    std::fill_n(sums, columns, 0);
    for (int64_t k = 0; k < gemm.depth; ++k) {
      const Accumulator<T> factor = static_cast<const T*>(a)[r * gemm.a.row + k * gemm.a.column];
      const T* row = static_cast<const T*>(b) + k * gemm.b.row;
      if (gemm.b.column == 1) {
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) sums[i] += factor * row[i];
      } else {
        for (int64_t i = 0; i < columns; ++i) sums[i] += factor * row[i * gemm.b.column];
      }
    }
  }
}

auto LoopsFor(DType dtype) {
  if (dtype == DType::kFloat32) return &MultiplyInLoops<float>;
  if (dtype == DType::kFloat64) return &MultiplyInLoops<double>;
  return DispatchWidth(ByteWidth(dtype), []<class T>() { return &MultiplyInLoops<T>; });
}

DnnlPrimitive DnnlMatMul(const Gemm& gemm, const DnnlLayout& b) {
  const OneOpenMpThread one_thread;
  return {dnnl::matmul::primitive_desc(DnnlEngine(), MatrixLayout(gemm.rows, gemm.depth, gemm.a), b,
                                       MatrixLayout(gemm.rows, gemm.columns, {gemm.c_row, 1}), DnnlAttributes()),
          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
}

// Strides are along the axes of the result: its batch axes, its rows, its columns.
struct Problem {
  DType dtype;
  int64_t depth;
  Ints a_strides;
  Ints b_strides;
  int64_t a_depth_stride;
  int64_t b_depth_stride;
  std::optional<Panels> panels;
  Tensor packed;  // B, if there are panels.
};

// What computes the tiles of one size: a Gemm for each index of `batch`.
struct TileKind {
  Ints batch;
  Gemm gemm;
  std::optional<DnnlPrimitive> primitive;
};

TileKind PlanTile(const Problem& problem, Ints sizes, const Ints& c_strides) {
  const size_t row_axis = sizes.size() - 2;
  Gemm gemm = {.rows = sizes[row_axis],
               .depth = problem.depth,
               .columns = sizes.back(),
               .a = {problem.a_strides[row_axis], problem.a_depth_stride},
               .b = {problem.b_depth_stride, problem.b_strides.back()},
               .c_row = c_strides[row_axis]};
  sizes.resize(row_axis);
  // Matrices that share B and follow each other are one taller matrix.
  for (; !sizes.empty(); sizes.pop_back()) {
    const size_t axis = sizes.size() - 1;
    if (sizes[axis] == 1) continue;
    const int64_t a_row = gemm.rows == 1 ? problem.a_strides[axis] : gemm.a.row;
    const int64_t c_row = gemm.rows == 1 ? c_strides[axis] : gemm.c_row;
    if (problem.b_strides[axis] != 0 || problem.a_strides[axis] != gemm.rows * a_row ||
        c_strides[axis] != gemm.rows * c_row ||
        !MatrixStack{{gemm.rows * sizes[axis], gemm.depth}, {a_row, gemm.a.column}}.IsRegular()) {
      break;
    }
    gemm.rows *= sizes[axis];
    gemm.a.row = a_row;
    gemm.c_row = c_row;
  }

  TileKind kind = {std::move(sizes), gemm};
  if (problem.panels) {
    kind.primitive = DnnlMatMul(gemm, FloatLayout({gemm.depth, gemm.columns}, problem.panels->tag));
  } else if (problem.dtype == DType::kFloat32 && gemm.rows * gemm.depth * gemm.columns >= kDnnlWork) {
    kind.primitive = DnnlMatMul(gemm, MatrixLayout(gemm.depth, gemm.columns, gemm.b));
  }
  return kind;
}

TileKernel Compile(const Problem& problem, const TileGrid& grid, const Ints& c_strides) {
  std::vector<TileKind> kinds;
  int64_t scratch_bytes = 0;
  for (int i = 0; i < grid.kind_count(); ++i) {
    const TileKind& kind = kinds.emplace_back(PlanTile(problem, grid.SizesOfKind(i), c_strides));
    if (kind.primitive) scratch_bytes = std::max(scratch_bytes, kind.primitive->scratch_bytes());
  }
  const int64_t width = ByteWidth(problem.dtype);
  const auto run = [=, loops = LoopsFor(problem.dtype)](const Operands& operands, int64_t tile, void* target,
                                                        void* scratch) {
    const TileKind& kind = kinds[grid.KindOf(tile)];
    const void* first_a = Advance(operands[0], grid.Offset(tile, problem.a_strides) * width);
    const void* first_b =
        Advance(problem.packed ? problem.packed.data() : operands[1], grid.Offset(tile, problem.b_strides) * width);
    for (int64_t i = 0, count = ElementCount(kind.batch); i < count; ++i) {
      const void* a = Advance(first_a, OffsetOf(i, kind.batch, problem.a_strides) * width);
      const void* b = Advance(first_b, OffsetOf(i, kind.batch, problem.b_strides) * width);
      void* c = Advance(target, OffsetOf(i, kind.batch, c_strides) * width);
      if (kind.primitive) {
        (*kind.primitive)({a, b, c}, scratch);
      } else {
        loops(kind.gemm, a, b, c);
      }
    }
  };
  return {run, scratch_bytes};
}

// An operand's strides along the batch axes of a result of this rank, followed by two zeros.
Ints BatchStrides(const MatrixStack& stack, size_t rank) {
  Ints strides(rank, 0);
  for (size_t axis = 0; axis + 2 < stack.sizes.size(); ++axis) {
    if (stack.sizes[axis] != 1) strides[rank - stack.sizes.size() + axis] = stack.strides[axis];
  }
  return strides;
}

Ints TileSizes(const Ints& sizes, int64_t depth, bool shares_b, int64_t column_multiple) {
  Ints tile(sizes.size(), 1);
  const size_t row_axis = sizes.size() - 2;
  int64_t rows = 1;
  // Takes whole axes, from the rows outwards, up to this many rows in all.
  const auto take_rows = [&](int64_t limit) {
    rows = 1;
    for (size_t axis = row_axis + 1; axis-- > 0;) {
      tile[axis] = EvenPart(sizes[axis], limit / rows);
      rows *= tile[axis];
      if (tile[axis] < sizes[axis]) break;
    }
  };
  const int64_t all_rows = ElementCount(std::span(sizes).first(row_axis + 1));
  const int64_t columns = sizes.back();
  depth = std::max<int64_t>(1, depth);
  take_rows(shares_b ? kTileRows : std::min(kTileRows, sizes[row_axis]));

  // Narrower tiles where there would be too few to share out evenly; whole rows where B is small.
  const int64_t row_tiles = DivideUp(all_rows, rows);
  const bool few = row_tiles * DivideUp(columns, kTileColumns) < 8;
  const int64_t wanted = std::max(few ? kTileColumns / 2 : kTileColumns, kTileWork / rows / depth);
  const bool whole_rows = depth * columns <= kTileElements && all_rows >= 64;
  tile.back() = whole_rows ? columns : EvenPart(columns, wanted, column_multiple);

  const int64_t worth_a_tile = kTileWork / depth / tile.back();
  const int64_t shared_out = tile.back() == columns ? std::max<int64_t>(32, DivideUp(all_rows, 4)) : rows;
  take_rows(std::min(std::max(std::min(rows, shared_out), worth_a_tile), kTileElements / tile.back()));
  return tile;
}

}  // namespace

bool MatrixStack::IsRegular() const {
  const int64_t rows = sizes[sizes.size() - 2];
  const int64_t columns = sizes.back();
  const Strides matrix = Normalized(rows, columns, {strides[sizes.size() - 2], strides.back()});
  return (matrix.column == 1 && matrix.row >= columns) || (matrix.row == 1 && matrix.column >= rows);
}

TiledProduct TileMatMul(DType dtype, const MatrixStack& a, const MatrixStack& b, const Ints& sizes,
                        const std::shared_ptr<PackedWeights>& weights) {
  const size_t rank = sizes.size();
  const int64_t depth = a.sizes.back();
  const int64_t columns = sizes.back();
  if (depth != b.sizes[b.sizes.size() - 2]) {
    ThrowInvalid("MatMul: shapes [{}] and [{}] differ in their inner size", Join(a.sizes, ","), Join(b.sizes, ","));
  }
  Problem problem = {.dtype = dtype,
                     .depth = depth,
                     .a_strides = BatchStrides(a, rank),
                     .b_strides = BatchStrides(b, rank),
                     .a_depth_stride = a.strides.back(),
                     .b_depth_stride = b.strides[b.sizes.size() - 2]};
  const bool shares_b = std::ranges::all_of(problem.b_strides, [](int64_t stride) { return stride == 0; });
  problem.a_strides[rank - 2] = a.strides[a.sizes.size() - 2];
  problem.b_strides.back() = b.strides.back();

  if (weights != nullptr && shares_b && depth >= 16 && columns >= 32) problem.panels = MachinePanels();
  if (problem.panels) {
    const DnnlLayout layout = FloatLayout({depth, columns}, problem.panels->tag);
    problem.packed = weights->Get(0, MatrixLayout(depth, columns, {problem.b_depth_stride, b.strides.back()}), layout);
    // Tiles start at whole panels, each of which holds its columns at the full, padded depth.
    problem.b_strides.back() = layout.get_padded_dims()[0];
  }
  const TileGrid grid(sizes, TileSizes(sizes, depth, shares_b, problem.panels ? problem.panels->columns : 32));
  return {grid, depth, [=](const Ints& target_strides) { return Compile(problem, grid, target_strides); }};
}

}  // namespace opexpand::inline internal
