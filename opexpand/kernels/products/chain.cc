#include "opexpand/kernels/products/chain.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "opexpand/kernels/products/chain_links.h"
#include "opexpand/kernels/products/matrix_tiles.h"
#include "opexpand/kernels/products/weights.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/thread_scratch.h"

namespace opexpand::inline internal {
namespace {

// A block of the middle tensor should stay in the L2 cache, and have enough rows to repay reading the right factors.
constexpr int64_t kBlockElements = int64_t{48} * 1024;
constexpr int64_t kFewestRows = 96;
constexpr int64_t kFewestRowsForWeights = 192;

int64_t BlockRows(int64_t rows, int64_t columns, bool has_weights) {
  return std::max(has_weights ? kFewestRowsForWeights : kFewestRows, std::min(kBlockElements / columns, rows / 4));
}

std::vector<AxisInts> MovesOfInputs(const MatMulWork& work, int count) {
  const size_t axes = work.sizes.size() - 1;
  std::vector<AxisInts> moves = InputMoves(work, axes, count);
  moves[work.a.buffer] = Moving(work.a.strides, axes, work.dtype);
  if (!work.weights) moves[work.b.buffer] = Moving(work.b.strides, axes, work.dtype);
  return moves;
}

MatMulWork ForBlock(MatMulWork work, const AxisInts& block, bool is_middle) {
  std::copy(block.begin(), block.end() - 1, work.sizes.begin());
  RestrictToBlock(work, work.sizes, is_middle);
  return work;
}

// A computed right factor that many blocks read, as attention's keys and values. A worker packs each matrix once.
class PackedRight {
 public:
  // Nullopt unless a block has one matrix of float32, and the next block mostly the same.
  static std::optional<PackedRight> Of(const MatMulWork& work, const TileGrid& grid, ScratchPlan& scratch) {
    if (work.weights || work.dtype != DType::kFloat32) return std::nullopt;
    const size_t shared = products::FirstSharedAxis(work.sizes, work.b.strides);
    const auto rows_of = [&](const AxisInts& sizes) {
      return ElementCount(std::span(sizes).subspan(shared)) / sizes.back();
    };
    const int64_t width = products::CurrentVectorUnit().panel_columns;
    if (rows_of(grid.tile_sizes()) == rows_of(grid.sizes()) || 2 * work.sizes.back() < width) return std::nullopt;
    return PackedRight(work, width, scratch);
  }

  void Replace(MatMulWork& work) const {
    work.weights = std::make_shared<const products::Weights>(products::Weights{{.panels = panels_}});
    work.b.offset = 0;
  }

  const void* Pack(const void* matrix, const ThreadScratch& scratch) const {
    std::byte* const packed = Advance(scratch.data(), at_ + kCacheLine);
    const void*& source = *reinterpret_cast<const void**>(Advance(scratch.data(), at_));
    if (!scratch.is_fresh() && source == matrix) return packed;
    source = matrix;
    const int64_t width = panels_.row_bytes / products::kWordBytes;
    for (int64_t column = 0; column < columns_; column += width) {
      products::CopyPanel(Advance(matrix, offset_ + column * column_bytes_), row_bytes_, column_bytes_, depth_,
                          std::min(width, columns_ - column), packed + column / width * panels_.panel_bytes, width);
    }
    return packed;
  }

 private:
  PackedRight(const MatMulWork& work, int64_t width, ScratchPlan& scratch)
      : panels_{.panel_bytes = work.depth * width * products::kWordBytes, .row_bytes = width * products::kWordBytes},
        depth_(work.depth),
        columns_(work.sizes.back()),
        offset_(work.b.offset * products::kWordBytes),
        row_bytes_(work.b.strides[work.sizes.size() - 1] * products::kWordBytes),
        column_bytes_(work.b.strides.back() * products::kWordBytes),
        at_(scratch.Reserve(kCacheLine + DivideUp(columns_, width) * panels_.panel_bytes)) {}

  products::Panels panels_;
  int64_t depth_;
  int64_t columns_;
  int64_t offset_;
  int64_t row_bytes_;
  int64_t column_bytes_;
  int64_t at_;
};

class ChainRunner {
 public:
  explicit ChainRunner(const ProductChain& chain)
      : grid_(chain.first.sizes, BlockSizes(chain)),
        first_inputs_(chain.first_inputs),
        input_moves_(MovesOfInputs(chain.first, chain.first_inputs)),
        output_moves_(OutputMoves(chain.second, chain.second.dtype, chain.second.sizes)) {
    for (AxisInts& moves : MovesOfInputs(chain.second, chain.second_inputs)) input_moves_.push_back(std::move(moves));
    ScratchPlan per_worker;
    rights_ = {PackedRight::Of(chain.first, grid_, per_worker), PackedRight::Of(chain.second, grid_, per_worker)};
    int64_t kernel_bytes = 0;
    for (int kind = 0; kind < grid_.kind_count(); ++kind) {
      MatMulWork first = ForBlock(chain.first, grid_.SizesOfKind(kind), true);
      MatMulWork second = ForBlock(chain.second, first.sizes, false);
      if (rights_[0]) rights_[0]->Replace(first);
      if (rights_[1]) rights_[1]->Replace(second);
      second.a = {0, DenseAxisStrides(first.sizes)};
      for (const SizedKernel& kernel :
           kinds_.emplace_back(std::array{CompileMatMul(std::move(first)), CompileMatMul(std::move(second))})) {
        kernel_bytes = std::max(kernel_bytes, static_cast<int64_t>(kernel.scratch_bytes));
      }
    }
    kernels_at_ = per_worker.Reserve(kernel_bytes);
    middle_at_ = per_worker.Reserve(ByteCount(chain.second.dtype, grid_.tile_sizes()));
    pointers_at_ = per_worker.Reserve((input_moves_.size() + output_moves_.size()) * sizeof(void*));
    worker_bytes_ = per_worker.bytes();
    workers_ = WorkersFor(grid_.count(),
                          products::MatrixTileCost(grid_.tile_sizes(), chain.first.depth + chain.second.sizes.back()));
  }

  void operator()(const Buffers& buffers) const {
    const auto compute = [&](int64_t block, const ThreadScratch& scratch) {
      void* const own = scratch.data();
      void* const middle = Advance(own, middle_at_);
      const std::span inputs(reinterpret_cast<const void**>(Advance(own, pointers_at_)), input_moves_.size());
      const std::span outputs(reinterpret_cast<void**>(Advance(own, pointers_at_)) + inputs.size(),
                              output_moves_.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = i == first_inputs_ ? middle : Advance(buffers.inputs[i], grid_.Offset(block, input_moves_[i]));
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        outputs[i] = Advance(buffers.outputs[i], grid_.Offset(block, output_moves_[i]));
      }
      for (size_t i = 0; i < rights_.size(); ++i) {
        const void*& right = inputs[i * first_inputs_ + products::kRight];
        if (const std::optional<PackedRight>& packed = rights_[i]) right = packed->Pack(right, scratch);
      }
      const auto& [first, second] = kinds_[grid_.KindOf(block)];
      first.run({inputs.first(first_inputs_), {&middle, 1}, Advance(own, kernels_at_)});
      second.run({inputs.subspan(first_inputs_), outputs, Advance(own, kernels_at_)});
    };
    ForEachWithScratch(grid_.count(), workers_, worker_bytes_, compute);
  }

 private:
  static AxisInts BlockSizes(const ProductChain& chain) {
    AxisInts block = chain.first.sizes;
    const int64_t rows =
        BlockRows(ElementCount(block) / block.back(), block.back(), chain.first.weights || chain.second.weights);
    products::TakeRows(chain.first.sizes, rows, block);
    return block;
  }

  TileGrid grid_;
  size_t first_inputs_;
  std::vector<AxisInts> input_moves_;
  std::vector<AxisInts> output_moves_;
  std::vector<std::array<SizedKernel, 2>> kinds_;
  std::array<std::optional<PackedRight>, 2> rights_;
  int64_t kernels_at_;
  int64_t middle_at_;
  int64_t pointers_at_;
  int64_t worker_bytes_;
  int workers_;
};

}  // namespace

bool IsWorthChaining(int64_t rows, int64_t columns, bool has_weights) {
  return rows >= 4 * BlockRows(rows, columns, has_weights) && rows * columns > 2 * kBlockElements;
}

SizedKernel CompileChain(ProductChain chain) {
  const int64_t columns = chain.first.sizes.back();
  if (!IsWorthChaining(ElementCount(chain.first.sizes) / columns, columns,
                       chain.first.weights || chain.second.weights)) {
    const int64_t middle_bytes = ByteCount(chain.second.dtype, chain.first.sizes);
    return InTurn(CompileMatMul(std::move(chain.first)), CompileMatMul(std::move(chain.second)), chain.first_inputs,
                  chain.second_inputs, middle_bytes);
  }
  return {ChainRunner(chain)};
}

}  // namespace opexpand::inline internal
