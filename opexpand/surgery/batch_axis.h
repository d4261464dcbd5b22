// Where a tensor holds the rows of a batch, and how they get to another place.
#pragma once

#include <optional>

#include "opexpand/emitter/emitter.h"

namespace opexpand::batching {

// What a value of the graph for one row is in the graph for all rows.
//
// Its elements are in the order of one row's shape with the batch's axis put in at `place`. That axis is merged with
// the one after it, so a tensor keeps its rank, and a size of 1 simply becomes the batch's. Only after the last axis
// does it stand alone.
struct Rows {
  Value value;  // Absent for an absent input.
  Shape row;
  std::optional<int64_t> place;  // None if all rows share the value, which then has the shape of one.

  bool present() const { return value.present(); }
  bool varies() const { return place.has_value(); }
  int64_t rank() const { return row.rank(); }
};

// The place, or an equivalent one before it where the row has an axis of size 1.
int64_t Settled(const Shape& row, int64_t place);

class BatchAxis {
 public:
  // `size` is the number of rows, as an int64 scalar.
  BatchAxis(Emitter& e, Value size) : e_(e), size_(size) {}

  Emitter& emitter() const { return e_; }
  Value size() const { return size_; }

  // These move the batch to that place. A shared value is repeated for each row.
  Value Merged(const Rows& x, int64_t place) const;
  Value Apart(const Rows& x, int64_t place) const;

  Rows FromApart(Value value, const Shape& row, int64_t place) const;
  // The same elements, as rows of a fixed shape.
  Rows Viewed(Value value, const Shape& row, int64_t place) const;
  // With leading axes of size 1, up to that rank.
  Rows Raised(const Rows& x, int64_t rank) const;
  // An int64 vector: the shape of one row.
  Value RowShape(const Rows& x) const;

 private:
  Value Reshaped(Value value, Ints sizes, int64_t place) const;
  Value Merge(Value apart, const Shape& row, int64_t place) const;
  Value Repeated(Value value, int64_t rank, int64_t axis) const;
  Operand SizeAtPlace(const Rows& x) const;

  Emitter& e_;
  Value size_;
};

// The place of the batch while one op runs.
struct Frame {
  int64_t place = 0;
  bool apart = false;

  // Leaves the rows where they are, and takes them apart only if the op acts along that axis.
  static Frame Avoiding(const Rows& x, const Ints& axes);
  // For an op that needs the axes from `first` on to itself.
  static Frame Before(const Rows& x, int64_t first);

  Value Of(const BatchAxis& batch, const Rows& x) const {
    return apart ? batch.Apart(x, place) : batch.Merged(x, place);
  }
  Rows Result(const BatchAxis& batch, Value value, const Shape& row) const {
    return apart ? batch.FromApart(value, row, place) : Rows{value, row, place};
  }
  // What a row's axes, counted from 0, are called in the frame.
  int64_t Axis(int64_t axis) const { return apart && axis >= place ? axis + 1 : axis; }
  Ints Axes(Ints axes) const;
  // For a result that lacks those axes.
  Frame Without(const Ints& axes) const;
};

}  // namespace opexpand::batching
