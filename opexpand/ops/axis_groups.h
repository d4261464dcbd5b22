// Which axes of a call's tensors the op treats alike, so that they can merge into one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand::merging {

enum class Kind { kOther, kReshape, kShape, kTranspose, kExpand, kMap, kAlongAxis, kReduce, kSlice };
Kind KindOf(const Operation& op);

// Runs of neighbouring axes that merge into one, among the right-aligned axes of a call's data.
struct Grouping {
  Ints group_of;  // For each axis.
  Ints active;    // The axes that the op acts along.
  int64_t rank() const { return group_of.empty() ? 0 : group_of.back() + 1; }
};
// Nullopt if only a run can tell.
std::optional<Grouping> Group(const Call& call, Kind kind);

// The axes of a Transpose's input that are not 1, as runs that stay together, in the order of the output.
std::vector<Ints> TransposedRuns(const Call& call);

// Where the size of an axis of a reshaping op's output can be had from.
struct SizeSource {
  enum { kFixed, kInputAxis, kShapeElement, kRemainder } kind;
  int64_t index = 0;
};
std::vector<SizeSource> SizeSources(const Call& call);

// Whether MergeAxes() can do without the call's operands and results that are above the rank.
bool CanMergeAxes(const Call& call, int64_t max_rank);

}  // namespace opexpand::merging
