// Computes what is computed from a selection, on all the elements of its mask instead of the true ones.
#pragma once

#include <map>

#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/selection_counts.h"

namespace opexpand::inline internal::passes {

// Each function declines if it can't be done.
class ExtendedRows {
 public:
  ExtendedRows(LazyPatch& patch, const SelectionCounts& counts) : patch_(patch), e_(patch.e), counts_(counts) {}

  SelectedAxis AxisOf(ValueId value) const;
  // Along its selected axis, the result has an entry for each element of the mask. Those of true ones are the value's.
  Value Of(ValueId value, int depth = 0);
  // Which entries of that result are the value's, shaped to broadcast against it.
  Value Chosen(ValueId value);
  Value Flat(Mask mask);

  // If the value lists a mask's true elements in order, as tuples, the input of that NonZero. Otherwise kNoValue.
  ValueId ListedMask(ValueId tuples) const;
  // x with its first axes merged, if they are those of the mask. Otherwise Value().
  Value RowsOf(Value x, ValueId mask);
  // The one element that a value repeats, as a scalar; or Value().
  Value RepeatedElement(ValueId value);

 private:
  struct Coordinate {
    ValueId mask = kNoValue;
    int64_t axis = 0;
  };

  const Shape& ShapeOf(ValueId value) const { return counts_.TypeOf(value).shape; }
  bool KeepsAll(const Node& node) const;
  // The value before any nodes that change nothing or, with `reshapes`, only its shape.
  ValueId Before(ValueId value, bool reshapes) const;
  // If the value's elements are one coordinate of a mask's true elements, in order.
  Coordinate CoordinateIn(ValueId value) const;

  Value Build(const Node& node, ValueId result, int depth);
  Value Places(const Node& node);
  Value Compressed(const Node& node);
  Value Resized(const Node& node, int depth);
  Value Mapped(const Node& node, int depth);
  Value LookedUp(const Node& node, int depth);
  // For an op that treats the entries of the selected axis alike, and apart.
  Value AlongOtherAxes(const Node& node, ValueId result, int depth);
  bool LeavesAxis(const Node& node, int64_t axis) const;

  LazyPatch& patch_;
  Emitter& e_;
  const SelectionCounts& counts_;
  std::map<ValueId, Value> extended_;
};

}  // namespace opexpand::inline internal::passes
