// MatMul: picks the arithmetic for its types, and brings its operands into a form that the kernel reads.
#include <algorithm>

#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/products/matrix_tiles.h"
#include "opexpand/kernels/products/padded_image.h"
#include "opexpand/kernels/products/product.h"
#include "opexpand/kernels/products/rounded.h"
#include "opexpand/kernels/products/weights.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

using namespace products;

Panels LayoutOf(const PackedMatrix& matrix) {
  Panels panels = matrix.panels;
  panels.data = nullptr;
  return panels;
}

// Copies an operand, without repeating what is broadcast, and changes the strides to those of the copy.
Staging StageOperand(Slot slot, DType dtype, AxisInts sizes, AxisInts& strides) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool is_depth_of_left = slot == kLeft && axis + 1 == sizes.size();
    if (strides[axis] == 0 && !is_depth_of_left) sizes[axis] = std::min<int64_t>(sizes[axis], 1);
  }
  Staging staging = StageDense(slot, dtype, sizes, strides);
  strides = BroadcastStrides(sizes, sizes.size());
  return staging;
}

// For the types that the matrix kernel lacks.
template <class T>
TiledProduct InLoops(const MatMulWork& work) {
  const size_t last = work.sizes.size() - 1;
  AxisInts tile(work.sizes.size(), 1);
  tile[last] = work.sizes[last];
  const auto run = [last, sizes = AxisInts(work.sizes.begin(), work.sizes.end() - 1), columns = tile[last],
                    depth = work.depth, a = work.a.strides, b = work.b.strides](
                       const Operands& operands, int64_t row, void* target, const ThreadScratch& /*scratch*/) {
    const T* left = static_cast<const T*>(operands[kLeft]) + OffsetOf(row, sizes, a);
    const T* right = static_cast<const T*>(operands[kRight]) + OffsetOf(row, sizes, b);
    T* sums = static_cast<T*>(target);
    std::fill_n(sums, columns, 0);
    for (int64_t k = 0, count = columns, step = b.back(); k < depth; ++k, right += b[last]) {
      const Accumulator<T> factor = left[k * a[last]];
      if (step == 1) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) sums[i] += factor * right[i];
      } else {
        for (int64_t i = 0; i < count; ++i) sums[i] += factor * right[i * step];
      }
    }
  };
  return {TileGrid(work.sizes, tile), std::min(work.depth, kTaskCost) * tile[last] + 64,
          [run](const TileGrid&, const AxisInts&) { return TileKernel{run}; }};
}

TiledProduct OfRoundedActivations(const MatMulWork& work, ProductFrame& frame) {
  const Panels panels = work.weights->matrix.panels;
  const int64_t depth = work.depth;
  const int64_t rows = ElementCount(work.sizes) / work.sizes.back();
  const int64_t chunk = RoundedChunk(panels.codes.block);
  const int64_t chunks = depth / chunk;
  const auto sum = [=, block = work.a_block](const Operands& operands, void* to) {
    ParallelFor(rows, depth, [&](int64_t begin, int64_t end) {
      SumChunks(static_cast<const int8_t*>(operands[kLeft]) + begin * depth,
                static_cast<const float*>(operands[kParameter]) + begin * depth / block, (end - begin) * chunks, chunk,
                block / chunk, panels.codes, static_cast<ChunkFactors*>(to) + begin * chunks);
    });
  };
  frame.stagings.push_back({kParameter, rows * chunks * int64_t{sizeof(ChunkFactors)}, sum});

  const int64_t width = CurrentVectorUnit().panel_columns;
  // Four codes cost what one float does.
  AxisInts tile_sizes = MatrixTileSizes(work.sizes, depth / 4, rows, width);
  const int64_t cost = MatrixTileCost(tile_sizes, depth / 4);
  const size_t last = work.sizes.size() - 1;
  const auto compile = [=](const TileGrid& grid, const AxisInts& c_strides) -> TileKernel {
    AxisInts row_strides = DenseAxisStrides(std::span(grid.sizes()).first(last));
    std::vector<AxisInts> kinds;
    kinds.reserve(grid.kind_count());
    for (int kind = 0; kind < grid.kind_count(); ++kind) kinds.push_back(grid.SizesOfKind(kind));
    return {[=, row_strides = std::move(row_strides), kinds = std::move(kinds), c_row = c_strides[last - 1]](
                const Operands& operands, int64_t tile, void* target, const ThreadScratch& /*scratch*/) {
      const int64_t row = grid.Offset(tile, row_strides);
      const AxisInts& sizes = kinds[grid.KindOf(tile)];
      Panels b = panels;
      b.data = Advance(operands[kRight], grid.Origin(tile, last) / width * b.panel_bytes);
      MultiplyRounded({static_cast<const int8_t*>(operands[kLeft]) + row * depth,
                       static_cast<const ChunkFactors*>(operands[kParameter]) + row * chunks,
                       ElementCount(sizes) / sizes[last], depth, b, sizes[last], static_cast<float*>(target), c_row});
    }};
  };
  return {TileGrid(work.sizes, std::move(tile_sizes)), cost, compile};
}

TiledProduct OfBytes(const MatMulWork& work, ProductFrame& frame) {
  const PackedMatrix& matrix = work.weights->matrix;
  const std::span leading = std::span(work.sizes).first(work.sizes.size() - 1);
  const PaddedImage rows(work.a_dtype, matrix.arithmetic, {1, ElementCount(leading), work.depth}, {0, 0});
  if (rows.staging) frame.stagings.push_back(*rows.staging);
  return TileMatrixProduct({.arithmetic = matrix.arithmetic,
                            .sizes = work.sizes,
                            .a_strides = Scaled(DenseAxisStrides(leading), rows.strides.back()),
                            .b_strides = AxisInts(leading.size()),
                            .run_words = rows.pixel_words,
                            .b = LayoutOf(matrix),
                            .a_flip = rows.flip});
}

TiledProduct OfWords(const MatMulWork& work, ProductFrame& frame) {
  const size_t last = work.sizes.size() - 1;
  const int64_t columns = work.sizes[last];
  AxisInts sizes(work.sizes.begin(), work.sizes.end() - 1);
  sizes.push_back(work.depth);
  AxisInts a = work.a.strides;
  if (IsHalf(work.dtype) || (a[last] != 1 && work.depth > 1)) {
    frame.stagings.push_back(StageOperand(kLeft, work.dtype, sizes, a));
  }
  MatrixProduct product = {.arithmetic = IsFloat(work.dtype) ? Arithmetic::kFloats : Arithmetic::kInts,
                           .sizes = work.sizes,
                           .a_strides = Scaled(std::span(a).first(last), kWordBytes),
                           .b_strides = AxisInts(last),
                           .run_words = work.depth};
  if (work.weights) {
    product.b = LayoutOf(work.weights->matrix);
    return TileMatrixProduct(std::move(product));
  }
  sizes.push_back(columns);
  AxisInts b = work.b.strides;
  if (IsHalf(work.dtype)) frame.stagings.push_back(StageOperand(kRight, work.dtype, sizes, b));
  product.b_strides = Scaled(std::span(b).first(last), kWordBytes);
  const VectorUnit unit = CurrentVectorUnit();
  const int64_t shared_rows =
      ElementCount(std::span(work.sizes).subspan(FirstSharedAxis(work.sizes, product.b_strides))) / columns;
  // A few rows don't repay a copy.
  const bool in_place = b.back() == 1 && columns % unit.lanes == 0 && shared_rows <= 12;
  const bool by_columns = b[last] == 1 && IsFloat(work.dtype) && work.depth % unit.lanes == 0 && shared_rows <= 8;
  product.b = {.coding = in_place     ? Panels::Coding::kWords
                         : by_columns ? Panels::Coding::kColumns
                                      : Panels::Coding::kStrided,
               .panel_bytes = unit.panel_columns * b.back() * kWordBytes,
               .row_bytes = b[last] * kWordBytes,
               .column_bytes = b.back() * kWordBytes};
  return TileMatrixProduct(std::move(product));
}

TiledProduct Tile(const MatMulWork& work, ProductFrame& frame) {
  if (work.a_block > 0) return OfRoundedActivations(work, frame);
  if (work.a_dtype != work.dtype) return OfBytes(work, frame);
  if (work.dtype == DType::kFloat64) return InLoops<double>(work);
  const size_t width = ByteWidth(ComputeType(work.dtype));
  if (width == kWordBytes) return OfWords(work, frame);
  return DispatchWidth(width, [&]<class T>() { return InLoops<T>(work); });
}

SizedKernel PlainMatMul(const Call& call) {
  if (call.Output(0).shape.element_count().Is(0)) return {[](const Buffers&) {}};
  return CompileMatMul(DenseMatMul(call));
}

}  // namespace

bool IsMatrixProduct(const Operation& op) { return op.name() == "MatMul"; }
bool IsProduct(const Operation& op) { return IsMatrixProduct(op) || op.name() == "Conv"; }

MatMulWork DenseMatMul(const Call& call) {
  AxisInts a = call.Input(0).shape.sizes();
  AxisInts b = call.Input(1).shape.sizes();
  MatMulWork work;
  work.sizes = call.Output(0).shape.sizes();
  AddAxesOfVectors(a.size(), b, work.sizes);
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (a.back() != b[b.size() - 2]) {
    ThrowInvalid("MatMul: shapes [{}] and [{}] differ in their inner size", Join(a, ","), Join(b, ","));
  }
  work.a_dtype = call.Input(0).dtype;
  work.dtype = call.Output(0).dtype;
  work.depth = a.back();
  work.a = {0, BroadcastStrides(a, work.sizes.size())};
  work.b = {1, BroadcastStrides(b, work.sizes.size())};
  work.b.strides.insert(work.b.strides.end() - 2, 0);
  return work;
}

SizedKernel CompileMatMul(MatMulWork work) {
  const auto width = static_cast<int64_t>(ByteWidth(work.a_dtype));
  ProductFrame frame = {.dtype = work.dtype, .epilogue = std::move(work.epilogue), .is_serial = work.is_serial};
  frame.sources[kLeft] = {work.a.buffer, work.a.offset * width};
  frame.sources[kRight] = {work.b.buffer, work.b.offset * width};
  if (work.has_parameter) frame.sources[kParameter] = {kParameter};
  TiledProduct product = Tile(work, frame);
  return RunTiles(std::move(product), std::move(frame));
}

void RegisterMatMulKernels(KernelRegistry& kernels) { kernels.Add("MatMul", kNumericTypes, Unprepared(PlainMatMul)); }

}  // namespace opexpand::inline internal
