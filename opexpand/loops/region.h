// A fused region as plain data: a small program of elementwise steps and row reductions over one index space.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <boost/container/static_vector.hpp>

#include "opexpand/ir/operation.h"
#include "opexpand/loops/axis_ints.h"
#include "opexpand/loops/primitives.h"
#include "opexpand/loops/sized_kernel.h"

namespace opexpand::inline internal {

// Where a tensor lies: the element at index i of the region is buffer[offset + sum(i * strides)], in elements.
// A stride of 0 broadcasts; others, negative ones too, make transposes and slices.
struct RegionView {
  int buffer = 0;    // An index into Buffers::inputs or Buffers::outputs. Several views may share a buffer.
  AxisInts strides;  // One for each axis of the region.
  int64_t offset = 0;
};

// One value of the program. It has an element for each index of the region, so Expand needs no step.
struct RegionStep {
  using Operands = boost::container::static_vector<int, 3>;

  RegionOp op = RegionOp::kInput;
  DType dtype = DType::kUnknown;  // Of the result.
  Operands operands;              // Earlier steps.
  int input = 0;                  // For kInput: which one.
  uint64_t bits = 0;              // For kConstant: the bytes of its element.

  static RegionStep Constant(const Tensor& scalar);
  double ConstantValue() const;
};

// A region is copied for each new size, and the copies share these.
class RegionSteps {
 public:
  size_t size() const { return list().size(); }
  const RegionStep& operator[](size_t index) const { return list()[index]; }
  auto begin() const { return list().begin(); }
  auto end() const { return list().end(); }

  // Returns its index.
  int Add(RegionStep step);
  bool has_reduction() const;
  // If two have the same, they are equal. That mostly holds the other way too.
  uint64_t id() const;

 private:
  struct Shared;
  const std::vector<RegionStep>& list() const;

  std::shared_ptr<Shared> shared_;
};

struct RegionInput {
  DType dtype = DType::kUnknown;
  RegionView view;
};

// The view's stride may be 0 along an axis where the step's value does not vary, as for a reduction's result.
struct RegionOutput {
  int step = 0;
  RegionView view;
};

// Steps in a 16-bit float type compute in float32, and round only in a Cast to that type and in an output.
// A region's only output may share memory with an input of the same view and element width. Nothing else may overlap.
struct Region {
  AxisInts sizes;
  // A row is the last `row_rank` axes. Each reduction combines a whole row, and gives every element of it the result.
  // Values that are the same along a row are computed once for it. Unused if there is no reduction.
  int row_rank = 0;
  RegionSteps steps;
  std::vector<RegionInput> inputs;
  std::vector<RegionOutput> outputs;
  // No run will have others, so its program need not serve any. That has no say in its results.
  bool has_fixed_sizes = false;

  // Each returns the step that holds the result.
  int AddInput(DType dtype, RegionView view);
  int AddConstant(const Tensor& scalar);
  int AddStep(RegionOp op, DType dtype, RegionStep::Operands operands);
  // For a call that CanJoinRegion, given a step for each of its first RegionOperandCount inputs. It may add several
  // steps (Max of three) or none (Expand).
  int AddCall(const Call& call, std::span<const int> operands);
};

// Whether the call is an elementwise primitive, Cast, Where, Expand or BroadcastTo on compute types, or a ReduceSum,
// ReduceMax or ReduceProd over one or more known trailing axes. Shapes may be dynamic.
bool CanJoinRegion(const Call& call);
// For such a call, how many trailing axes of its input it reduces; 0 unless it is a reduction.
int ReducedRank(const Call& call);
// The sorted axes of any ReduceSum, ReduceMax or ReduceProd; nullopt if they or the rank are unknown.
std::optional<Ints> ReducedAxes(const Call& call);
// For a call that CanJoinRegion, how many leading inputs are data, as opposed to axes or a shape.
size_t RegionOperandCount(const Call& call);

// The strides that read a dense tensor of these sizes, right-aligned and broadcast, in a region of this rank.
AxisInts BroadcastStrides(std::span<const int64_t> sizes, size_t rank);

// Regions that have the same compute the same from their buffers.
std::string KeyOf(const Region& region);

// Plans tiles and loops, and keeps no reference to the region. Results are the same bits on any number of threads.
SizedKernel CompileRegion(Region region);

}  // namespace opexpand::inline internal
