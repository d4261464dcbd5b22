#include "opexpand/surgery/batch_axis.h"

#include <algorithm>

namespace opexpand::batching {
namespace {

bool OnlyOnesBetween(const Shape& row, int64_t a, int64_t b) {
  return std::ranges::all_of(AxisRange(std::min(a, b), std::max(a, b)), [&](int64_t axis) { return row[axis].Is(1); });
}

Ints WithOneAt(Ints sizes, int64_t place) {
  sizes.insert(sizes.begin() + place, 1);
  return sizes;
}

}  // namespace

int64_t Settled(const Shape& row, int64_t place) {
  const bool is_on_one = place < row.rank() && row[place].Is(1);
  return !is_on_one && place > 0 && row[place - 1].Is(1) ? place - 1 : place;
}

// A -1 keeps the shape a constant for any number of rows.
Value BatchAxis::Reshaped(Value value, Ints sizes, int64_t place) const {
  const bool is_open = !size_.is_constant() && ElementCount(sizes) > 0;
  IntList shape = sizes;
  shape.items[place] = is_open ? Operand(-1) : Operand(size_ * sizes[place]);
  return e_.Reshape(value, shape);
}

Value BatchAxis::Merge(Value apart, const Shape& row, int64_t place) const {
  if (place == row.rank()) return apart;
  if (row.is_static()) return Reshaped(apart, row.sizes(), place);
  return row[place].Is(1) ? e_.Squeeze(apart, {place + 1}) : e_.MergeAxes(apart, place, place + 2);
}

Value BatchAxis::Repeated(Value value, int64_t rank, int64_t axis) const {
  IntList shape = Ints(rank, 1);
  shape.items[axis] = size_;
  return e_.Expand(value, shape);
}

Operand BatchAxis::SizeAtPlace(const Rows& x) const {
  const Dim& size = x.row[*x.place];
  return size.is_static() ? Operand(size.size()) : Operand(x.value.size(*x.place) / size_);
}

Value BatchAxis::Apart(const Rows& x, int64_t place) const {
  if (!x.varies()) return Repeated(e_.Unsqueeze(x.value, {place}), x.rank() + 1, place);
  int64_t from = *x.place;
  Value apart = x.value;
  if (x.row.is_static()) {
    if (OnlyOnesBetween(x.row, from, place)) from = place;
    apart = Reshaped(apart, WithOneAt(x.row.sizes(), from), from);
  } else if (from < x.rank()) {
    apart = x.row[from].Is(1) ? e_.Unsqueeze(apart, {from + 1})
                              : e_.ReshapeAxes(apart, from, from + 1, {size_, SizeAtPlace(x)});
  }
  return e_.MoveAxis(apart, from, place);
}

Value BatchAxis::Merged(const Rows& x, int64_t place) const {
  if (x.place == place) return x.value;
  if (place < x.rank() && x.row[place].Is(1)) {
    if (!x.varies()) return Repeated(x.value, x.rank(), place);
    const bool is_view = x.row.is_static() && OnlyOnesBetween(x.row, *x.place, place);
    if (!is_view && *x.place < x.rank() && x.row[*x.place].Is(1)) return e_.SwapAxes(x.value, *x.place, place);
  }
  return Merge(Apart(x, place), x.row, place);
}

Rows BatchAxis::FromApart(Value value, const Shape& row, int64_t place) const {
  if (row.is_static()) return Viewed(value, row, place);
  const int64_t settled = Settled(row, place);
  return {settled < place ? e_.Squeeze(value, {settled}) : Merge(value, row, place), row, settled};
}

Rows BatchAxis::Viewed(Value value, const Shape& row, int64_t place) const {
  place = Settled(row, place);
  return {Reshaped(value, place < row.rank() ? row.sizes() : WithOneAt(row.sizes(), place), place), row, place};
}

Rows BatchAxis::Raised(const Rows& x, int64_t rank) const {
  const int64_t added = rank - x.rank();
  if (added == 0) return x;
  Dims dims = x.row.dims();
  dims.insert(dims.begin(), added, 1);
  if (x.varies() && x.row.is_static()) return Viewed(x.value, dims, *x.place + added);
  return {e_.Unsqueeze(x.value, AxisRange(0, added)), dims,
          x.varies() ? std::optional(*x.place + added) : std::nullopt};
}

Value BatchAxis::RowShape(const Rows& x) const {
  if (!x.varies() || *x.place == x.rank()) return e_.ShapeOf(x.value, 0, x.rank());
  return e_.List({e_.ShapeOf(x.value, 0, *x.place), SizeAtPlace(x), e_.ShapeOf(x.value, *x.place + 1)});
}

Frame Frame::Avoiding(const Rows& x, const Ints& axes) {
  const int64_t place = x.place.value_or(0);
  return {place, place == x.rank() || std::ranges::count(axes, place) > 0};
}

Frame Frame::Before(const Rows& x, int64_t first) {
  const int64_t place = x.place.value_or(0);
  return {std::min(place, first), place >= first};
}

Ints Frame::Axes(Ints axes) const {
  for (int64_t& axis : axes) axis = Axis(axis);
  return axes;
}

Frame Frame::Without(const Ints& axes) const {
  return {place - std::ranges::count_if(axes, [&](int64_t axis) { return axis < place; }), apart};
}

}  // namespace opexpand::batching
