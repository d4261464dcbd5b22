// The depthwise convolution of bytes by bytes, where the processor adds four of their products in one instruction.
#pragma once

#include <memory>
#include <optional>

#include "opexpand/infer/window.h"
#include "opexpand/kernels/products/inner_loops.h"
#include "opexpand/kernels/products/packing.h"
#include "opexpand/kernels/products/plane.h"
#include "opexpand/loops/thread_scratch.h"

namespace opexpand::products {

// Whether it takes a Conv with weights of these sizes.
bool SuitsByteDepthwise(const Ints& weights, int64_t groups, const Window& window);
// For such a Conv, as a DepthwisePass reads them. Nullopt if they have zero points.
std::optional<PackedMatrix> PackDepthwiseBytes(const CodedMatrix& matrix, const Ints& weights);

// It gives int32. The weights must outlive it.
class ByteDepthwise {
 public:
  ByteDepthwise(const Plane& plane, int64_t members, DType dtype, const PackedMatrix& weights);

  int64_t scratch_bytes() const { return has_padded_rows_ ? plane_.input[1] * plane_.channels : 0; }
  // The tile has all filters.
  void operator()(const PlaneTile& tile, const ThreadScratch& scratch) const;

 private:
  Plane plane_;
  uint8_t flip_;
  bool has_padded_rows_;
  const std::byte* weights_;
  std::shared_ptr<const void> loop_;
};

}  // namespace opexpand::products
