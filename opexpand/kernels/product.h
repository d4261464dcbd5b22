// MatMul and Conv, with the work around them folded in: operands read through strides, and a region that consumes
// each tile of the result while it is in cache.
#pragma once

#include <functional>
#include <optional>

#include "opexpand/kernels/kernel.h"
#include "opexpand/loops/region.h"

namespace opexpand::inline internal {

// The RegionView::buffer through which an epilogue reads the product, as if it were a dense tensor.
inline constexpr int kProductBuffer = -1;

struct ProductFusion {
  // Where a MatMul's operands lie, with one stride for each axis of the operand. Unset: dense, in inputs 0 and 1.
  // Any strides work; they cost no copy if one of the last two is 1 and none is negative.
  std::optional<RegionView> a;
  std::optional<RegionView> b;

  // For a call that CanRunChannelsLast: its input 0 lies in that order; its product is to have those sizes.
  bool reads_channels_last = false;
  bool writes_channels_last = false;

  // If set, the product is not stored, and the kernel's outputs are this region's. Its views index the same Buffers,
  // so its inputs come after the call's. No output may share memory with an operand of the call.
  // Any region works. It runs tile by tile if its sizes are the product's, it reads the product with dense strides,
  // and it reduces at most a last axis that the tiles don't cut.
  std::optional<Region> epilogue;
};

bool IsProduct(const Operation& op);
// A MatMul, and not a Conv.
bool IsMatrixProduct(const Operation& op);

// Whether the call, of static shapes, is a Conv that can take and give [N, spatial..., C], and is faster that way.
bool CanRunChannelsLast(const Call& call);
// Moves what belongs to axis 1 to the end.
Ints ChannelsLast(Ints by_axis);

// Phase 2 of a product's kernel. The call has the operands' shapes as the op sees them, after any view.
using PreparedProduct = std::function<SizedKernel(const Call& call, const ProductFusion& fusion)>;

// Phase 1, for a MatMul or a Conv. Constant weights are packed on first use, and shared by all later sizes.
PreparedProduct PrepareProduct(const Call& call);

}  // namespace opexpand::inline internal
