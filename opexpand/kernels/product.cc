#include "opexpand/kernels/product.h"

#include <algorithm>
#include <array>
#include <memory>

#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/conversion.h"
#include "opexpand/kernels/epilogue.h"
#include "opexpand/kernels/onednn.h"
#include "opexpand/kernels/tiled_product.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// How many multiply-adds take as long as moving a byte, which is the unit of cost in parallel.h.
constexpr int64_t kProductsPerByte = 4;

Tensor InComputeType(const Tensor& constant) {
  if (!IsHalf(constant.dtype())) return constant;
  Tensor wide = Tensor::Allocate(DType::kFloat32, constant.sizes());
  Conversion(constant.dtype(), DType::kFloat32, {wide.element_count()}, {1})(constant.data(), wide.mutable_data());
  return wide;
}

// Brings one input to the tile kernel: as it lies, or through a copy in scratch memory.
class Operand {
 public:
  // Absent.
  Operand() = default;

  Operand(const Abstract& input, const Tensor& constant, RegionView view, bool is_matrix, ScratchPlan& scratch)
      : stack_{input.shape.sizes(), std::move(view.strides)},
        constant_(constant),
        buffer_(view.buffer),
        offset_(view.offset * ByteWidth(input.dtype)) {
    const bool usable = !IsHalf(input.dtype) && (is_matrix ? stack_.IsRegular() : stack_.strides == Dense());
    if (!constant && usable) return;
    if (!constant) {
      staging_.emplace(input.dtype, ComputeType(input.dtype), stack_.sizes, stack_.strides);
      staged_at_ = scratch.Reserve(ByteCount(ComputeType(input.dtype), stack_.sizes));
    }
    stack_.strides = Dense();
  }

  // A vector gains an axis of size 1, at this position.
  MatrixStack AsMatrices(int64_t new_axis) const {
    MatrixStack stack = stack_;
    if (stack.sizes.size() == 1) {
      stack.sizes.insert(stack.sizes.begin() + new_axis, 1);
      stack.strides.insert(stack.strides.begin() + new_axis, 1);
    }
    return stack;
  }

  const void* Fetch(const Buffers& buffers) const {
    if (constant_ || buffer_ < 0) return constant_.data();
    const void* data = Advance(buffers.inputs[buffer_], offset_);
    if (!staging_) return data;
    (*staging_)(data, Advance(buffers.scratch, staged_at_));
    return Advance(buffers.scratch, staged_at_);
  }

 private:
  Ints Dense() const { return DenseStrides(stack_.sizes); }

  MatrixStack stack_;
  Tensor constant_;
  int buffer_ = -1;
  int64_t offset_ = 0;
  std::optional<Conversion> staging_;
  int64_t staged_at_ = 0;
};

// Computes each tile where it belongs: in the output, in a worker's scratch memory for the epilogue to take at once,
// or in a whole product in scratch memory for the epilogue to take afterwards.
class ProductRunner {
 public:
  ProductRunner(DType dtype, std::array<Operand, 3> operands, const TiledProduct& product,
                const std::optional<Region>& epilogue, ScratchPlan scratch)
      : operands_(std::move(operands)), grid_(product.grid), width_(ByteWidth(dtype)) {
    on_tiles_ = epilogue && CanRunOnTiles(*epilogue, grid_);
    target_strides_ = DenseStrides(on_tiles_ ? grid_.tile_sizes() : grid_.sizes());
    tile_kernel_ = product.compile(target_strides_);
    ScratchPlan per_worker;
    per_worker.Reserve(tile_kernel_.scratch_bytes);
    if (epilogue) {
      epilogue_.emplace(*epilogue, on_tiles_ ? grid_ : TileGrid(epilogue->sizes, epilogue->sizes));
      ScratchPlan& plan = on_tiles_ ? per_worker : scratch;
      product_at_ = plan.Reserve(ByteCount(dtype, on_tiles_ ? grid_.tile_sizes() : grid_.sizes()));
      epilogue_at_ = plan.Reserve(epilogue_->scratch_bytes());
    }
    const int64_t cost_per_element = std::min(product.depth, kTaskCost) / kProductsPerByte + width_;
    workers_ = WorkersFor(grid_.count(), std::min(ElementCount(grid_.tile_sizes()), kTaskCost) * cost_per_element);
    worker_bytes_ = per_worker.bytes();
    workers_at_ = scratch.Reserve(workers_ * worker_bytes_);
    scratch_bytes_ = scratch.bytes();
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Buffers& buffers) const {
    const Operands operands = {operands_[0].Fetch(buffers), operands_[1].Fetch(buffers), operands_[2].Fetch(buffers)};
    const auto compute = [&](int64_t tile, int64_t worker) {
      void* own = Advance(buffers.scratch, workers_at_ + worker * worker_bytes_);
      if (on_tiles_) {
        tile_kernel_.run(operands, tile, Advance(own, product_at_), own);
        (*epilogue_)(buffers, tile, Advance(own, product_at_), Advance(own, epilogue_at_));
      } else {
        void* whole = epilogue_ ? Advance(buffers.scratch, product_at_) : buffers.outputs[0];
        tile_kernel_.run(operands, tile, Advance(whole, grid_.Offset(tile, target_strides_) * width_), own);
      }
    };
    ForEachOnWorkers(grid_.count(), workers_, LoopBody(compute));
    if (epilogue_ && !on_tiles_) {
      (*epilogue_)(buffers, 0, Advance(buffers.scratch, product_at_), Advance(buffers.scratch, epilogue_at_));
    }
  }

 private:
  std::array<Operand, 3> operands_;
  TileGrid grid_;
  int64_t width_;
  bool on_tiles_;
  Ints target_strides_;
  TileKernel tile_kernel_;
  std::optional<Epilogue> epilogue_;
  int workers_;
  int64_t product_at_ = 0;
  int64_t epilogue_at_ = 0;
  int64_t workers_at_;
  int64_t worker_bytes_;
  size_t scratch_bytes_;
};

// What all sizes of one node share.
struct Constants {
  std::array<Tensor, 3> inputs;  // In the compute type.
  std::shared_ptr<PackedWeights> weights;
};

// A MatMul's result, with the axes of size 1 that a vector operand leaves out.
Ints MatMulSizes(const Call& call) {
  Ints sizes = call.Output(0).shape.sizes();
  if (call.Input(1).shape.rank() == 1) sizes.push_back(1);
  if (call.Input(0).shape.rank() == 1) sizes.insert(sizes.end() - 1, 1);
  return sizes;
}

SizedKernel Resize(const Constants& constants, const Call& call, const ProductFusion& fusion) {
  const DType dtype = call.Input(0).dtype;
  const Ints sizes = call.Output(0).shape.sizes();
  std::optional<Region> epilogue = fusion.epilogue;
  if (ElementCount(epilogue ? epilogue->sizes : sizes) == 0) {
    // A reduction of nothing still has a result.
    if (!epilogue) return {[](const Buffers&) {}};
    for (RegionStep& step : epilogue->steps) {
      if (ReadsProduct(step)) step.view.buffer = 0;
    }
    return CompileRegion(*epilogue);
  }
  if (IsHalf(dtype)) epilogue = ReadingFloat32(epilogue ? *epilogue : StoreProduct(dtype, sizes));

  const bool is_matmul = IsMatrixProduct(call.op);
  ScratchPlan scratch;
  std::array<Operand, 3> operands;
  for (int i = 0; i < (!is_matmul && call.Has(2) ? 3 : 2); ++i) {
    const Abstract& input = call.Input(i);
    RegionView view = {.buffer = i, .strides = DenseStrides(input.shape.sizes())};
    if (i < 2) view = (i == 0 ? fusion.a : fusion.b).value_or(view);
    operands[i] = Operand(input, constants.inputs[i], view, is_matmul && input.shape.rank() >= 2, scratch);
  }
  const TiledProduct product = is_matmul ? TileMatMul(ComputeType(dtype), operands[0].AsMatrices(0),
                                                      operands[1].AsMatrices(1), MatMulSizes(call), constants.weights)
                                         : TileConv(ComputeType(dtype), call, fusion, constants.weights);
  ProductRunner runner(ComputeType(dtype), std::move(operands), product, epilogue, scratch);
  const size_t scratch_bytes = runner.scratch_bytes();
  return {std::move(runner), scratch_bytes};
}

PreparedKernel PrepareUnfused(const Call& call) {
  return [resize = PrepareProduct(call)](const Call& sized) { return resize(sized, {}); };
}

}  // namespace

PreparedProduct PrepareProduct(const Call& call) {
  Constants constants;
  for (size_t i = 0; i < constants.inputs.size(); ++i) {
    if (call.Has(i)) constants.inputs[i] = InComputeType(call.Input(i).constant);
  }
  if (constants.inputs[1].dtype() == DType::kFloat32) {
    constants.weights = std::make_shared<PackedWeights>(constants.inputs[1]);
  }
  return [constants](const Call& sized, const ProductFusion& fusion) { return Resize(constants, sized, fusion); };
}

bool IsMatrixProduct(const Operation& op) { return op.name() == "MatMul"; }
bool IsProduct(const Operation& op) { return IsMatrixProduct(op) || op.name() == "Conv"; }

void RegisterProductKernels(KernelRegistry& kernels) {
  kernels.Add("MatMul", kNumericTypes, PrepareUnfused);
  kernels.Add("Conv", kFloatTypes, PrepareUnfused);
}

}  // namespace opexpand::inline internal
