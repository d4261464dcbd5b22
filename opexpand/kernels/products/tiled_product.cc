#include "opexpand/kernels/products/tiled_product.h"

#include <algorithm>
#include <utility>

#include "opexpand/kernels/conversion.h"
#include "opexpand/kernels/products/epilogue.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

// Computes each tile where it belongs. The output is best, even before an epilogue, since the wait for its memory then
// overlaps with the multiplying. Otherwise it is a worker's scratch memory for the epilogue to take at once, or a whole
// product in scratch memory for the epilogue to take afterwards.
class TileRunner {
 public:
  TileRunner(TiledProduct product, ProductFrame frame)
      : sources_(frame.sources),
        stagings_(std::move(frame.stagings)),
        grid_(std::move(product.grid)),
        width_(ByteWidth(ComputeType(frame.dtype))),
        rereads_(product.may_stay_cached) {
    ScratchPlan scratch;
    for (const Staging& staging : stagings_) staged_at_.push_back(scratch.Reserve(staging.bytes));
    workers_ = frame.is_serial ? 1 : WorkersFor(grid_.count(), product.tile_cost);
    std::optional<Region>& epilogue = frame.epilogue;
    // One call is better if the whole product stays in the L1 cache. The threads have no say, since a region's last
    // bits depend on its shape.
    constexpr int64_t kFewElements = 4096;
    on_tiles_ = epilogue && ElementCount(grid_.sizes()) > kFewElements && CanRunOnTiles(*epilogue, grid_);
    in_place_ = !epilogue || (on_tiles_ && CanRunInPlace(*epilogue));
    const AxisInts& target_sizes = on_tiles_ && !in_place_ ? grid_.tile_sizes() : grid_.sizes();
    target_strides_ = DenseAxisStrides(target_sizes);
    tile_kernel_ = product.compile(grid_, target_strides_);
    ScratchPlan per_worker;
    per_worker.Reserve(tile_kernel_.scratch_bytes);
    if (epilogue) {
      if (!on_tiles_) whole_.emplace(epilogue->sizes, epilogue->sizes);
      epilogue_.emplace(*std::move(epilogue), whole_ ? *whole_ : grid_, target_strides_);
      ScratchPlan& plan = on_tiles_ ? per_worker : scratch;
      if (!in_place_) product_at_ = plan.Reserve(ElementCount(target_sizes) * width_);
      epilogue_at_ = plan.Reserve(epilogue_->scratch_bytes());
    }
    worker_bytes_ = per_worker.bytes();
    scratch_bytes_ = scratch.bytes();
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Buffers& buffers) const {
    const Operands operands = Fetch(buffers);
    // Every other product goes backwards through each worker's share. So one that is repeated, as in a recurrence,
    // begins with the weights that are still in the cache.
    static thread_local bool went_backwards = false;
    const bool goes_backwards = went_backwards = !went_backwards && rereads_;
    const int64_t count = grid_.count();
    const auto compute = [&](int64_t item, const ThreadScratch& scratch) {
      const int64_t share = DivideUp(count, workers_);
      const int64_t first = item / share * share;
      const int64_t tile = goes_backwards ? first + std::min(first + share, count) - 1 - item : item;
      void* const own = scratch.data();
      void* const whole = in_place_ ? buffers.outputs[0] : Advance(buffers.scratch, product_at_);
      void* const target = on_tiles_ && !in_place_ ? Advance(own, product_at_)
                                                   : Advance(whole, grid_.Offset(tile, target_strides_) * width_);
      tile_kernel_.run(operands, tile, target, scratch);
      if (epilogue_ && on_tiles_) (*epilogue_)(buffers, grid_, tile, target, Advance(own, epilogue_at_));
    };
    ForEachWithScratch(count, workers_, worker_bytes_, compute);
    if (epilogue_ && whole_) {
      (*epilogue_)(buffers, *whole_, 0, Advance(buffers.scratch, product_at_), Advance(buffers.scratch, epilogue_at_));
    }
  }

 private:
  Operands Fetch(const Buffers& buffers) const {
    Operands operands = {};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (sources_[i].buffer >= 0) operands[i] = Advance(buffers.inputs[sources_[i].buffer], sources_[i].offset);
    }
    for (size_t i = 0; i < stagings_.size(); ++i) {
      void* copy = Advance(buffers.scratch, staged_at_[i]);
      stagings_[i].run(operands, copy);
      operands[stagings_[i].slot] = copy;
    }
    return operands;
  }

  std::array<Source, kSlotCount> sources_;
  std::vector<Staging> stagings_;
  AxisInts staged_at_;
  TileGrid grid_;
  int64_t width_;
  bool rereads_;
  bool on_tiles_;
  bool in_place_;  // The tiles go into the first output.
  AxisInts target_strides_;
  TileKernel tile_kernel_;
  std::optional<Epilogue> epilogue_;
  std::optional<TileGrid> whole_;  // Of one tile, for an epilogue that is not on the tiles.
  int workers_;
  int64_t product_at_ = 0;
  int64_t epilogue_at_ = 0;
  int64_t worker_bytes_;
  size_t scratch_bytes_;
};

}  // namespace

Staging StageDense(Slot slot, DType dtype, const AxisInts& sizes, const AxisInts& strides) {
  const auto by = [&](const auto& copy) -> Staging {
    return {slot, ByteCount(ComputeType(dtype), sizes),
            [slot, copy](const Operands& operands, void* to) { copy(operands[slot], to); }};
  };
  return IsHalf(dtype) ? by(Conversion(dtype, DType::kFloat32, sizes, strides))
                       : by(StridedCopy(ByteWidth(dtype), sizes, strides, DenseAxisStrides(sizes)));
}

SizedKernel RunTiles(TiledProduct product, ProductFrame frame) {
  if (IsHalf(frame.dtype)) {
    frame.epilogue = ReadingFloat32(frame.epilogue.value_or(StoreProduct(frame.dtype, product.grid.sizes())));
  }
  TileRunner runner(std::move(product), std::move(frame));
  const size_t scratch_bytes = runner.scratch_bytes();
  return {std::move(runner), scratch_bytes};
}

}  // namespace opexpand::products
