// Copies a strided tensor into a dense one, of the same dtype or another.
#pragma once

#include "opexpand/loops/layout.h"
#include "opexpand/loops/region.h"

namespace opexpand::inline internal {

class Conversion {
 public:
  Conversion(DType from_type, DType to_type, const AxisInts& sizes, const AxisInts& from_strides) {
    if (ElementCount(sizes) == 0) return;
    Region region = {.sizes = sizes};
    int step = region.AddInput(from_type, {.strides = from_strides});
    if (from_type != to_type) step = region.AddStep(RegionOp::kCast, to_type, {step});
    region.outputs.push_back({step, {.strides = DenseAxisStrides(sizes)}});
    kernel_ = CompileRegion(region);
  }

  void operator()(const void* from, void* to) const {
    if (kernel_.run) kernel_.run({.inputs = {&from, 1}, .outputs = {&to, 1}});
  }

 private:
  SizedKernel kernel_;
};

}  // namespace opexpand::inline internal
