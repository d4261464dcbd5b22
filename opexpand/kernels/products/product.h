// MatMul and Conv, with the work around them folded in: operands read through strides, weights that were packed, and a
// region that consumes each tile of the result while it is in cache.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "opexpand/infer/window.h"
#include "opexpand/kernels/kernel.h"
#include "opexpand/loops/region.h"

namespace opexpand::products {
struct Weights;
}

namespace opexpand::inline internal {

// The RegionView::buffer through which an epilogue reads the product, as if it were a dense tensor.
inline constexpr int kProductBuffer = -1;

// A product's inputs are its two factors, a Conv's bias, and a parameter of a left factor of bytes.
struct ProductWork {
  // If set, a Conv does not read its right factor, and that of a MatMul is these panels, or others that are laid out
  // alike. Weights of bytes take a dense left factor of int8 or uint8, with its zero point as the parameter, and give
  // int32. Depthwise float weights may take the same, and give float32. Weights of 4-bit codes may take a dense left
  // factor of int8, with the scales of its blocks as the parameter, and give float32.
  std::shared_ptr<const products::Weights> weights;
  bool has_parameter = false;
  bool is_serial = false;

  // If set, the product is not stored, and the kernel's outputs are this region's. Its views index the same Buffers,
  // so its inputs come after the call's. No output may share memory with an operand of the call.
  // Any region works. It runs tile by tile if its sizes are the product's, it reads the product with dense strides,
  // and it reduces at most a last axis that the tiles don't cut.
  std::optional<Region> epilogue;
};

// The result's last axis is its columns; those before it, at least one, are rows and batch alike. None is empty.
struct MatMulWork : ProductWork {
  DType a_dtype = DType::kUnknown;
  DType dtype = DType::kUnknown;  // Of the result.
  AxisInts sizes;
  int64_t depth = 0;
  RegionView a;         // Along those axes, and then the depth.
  RegionView b;         // Along those axes, the depth and the columns.
  int64_t a_block = 0;  // How many bytes of the left factor share a scale.
};

struct ConvWork : ProductWork {
  DType x_dtype = DType::kUnknown;
  DType dtype = DType::kUnknown;  // Of the result.
  AxisInts x;                     // The sizes of the input, the weights and the result, as ONNX orders them.
  AxisInts w;
  AxisInts y;
  Window window;
  int64_t groups = 1;
  bool has_bias = false;
};

bool IsProduct(const Operation& op);
// A MatMul, and not a Conv.
bool IsMatrixProduct(const Operation& op);

// A vector is a matrix with an axis of size 1, which the result leaves out. Gives it to the right factor and the
// result.
template <class List>
void AddAxesOfVectors(size_t left_rank, List& right, List& result) {
  if (right.size() == 1) {
    right.push_back(1);
    result.push_back(1);
  }
  if (left_rank == 1) result.insert(result.end() - 1, 1);
}

// For dense operands of these sizes.
MatMulWork DenseMatMul(const Call& call);
SizedKernel CompileMatMul(MatMulWork work);

// Whether a Conv with weights of these sizes can run channels last, which needs its padding in memory.
bool CanRunChannelsLast(const Operation& conv, const AxisInts& weights);
// Moves what belongs to axis 1 to the end.
template <class List>
List ChannelsLast(List by_axis) {
  std::rotate(by_axis.begin() + 1, by_axis.begin() + 2, by_axis.end());
  return by_axis;
}
// For operands of these sizes.
ConvWork DenseConv(const Call& call);
bool IsPointwise(const ConvWork& conv);
// Where it can, in any type but float64. Its input and its result lie as [images, spatial..., channels].
SizedKernel CompileConv(ConvWork work);

}  // namespace opexpand::inline internal
