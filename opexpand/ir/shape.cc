#include "opexpand/ir/shape.h"

#include <algorithm>
#include <numeric>

#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand {
namespace {

void CheckRank(int64_t rank) {
  if (rank > limits::kRank) ThrowInvalid("rank {} is above the limit of {}", rank, limits::kRank);
}

}  // namespace

Shape::Shape(Dims dims) : dims_(std::move(dims)) { CheckRank(rank()); }

Shape Shape::OfRank(int64_t rank) {
  CheckRank(rank);
  return Dims(rank);
}

bool Shape::is_static() const { return dims_ && std::ranges::all_of(*dims_, &Dim::is_static); }

const Dims& Shape::dims() const {
  if (!dims_) ThrowUnsupported("needs a known rank");
  return *dims_;
}

const Dim& Shape::operator[](int64_t axis) const { return dims()[NormalizeAxis(axis, rank())]; }

Ints Shape::sizes() const {
  if (!is_static()) ThrowUnsupported("needs a fixed shape, not {}", *this);
  Ints sizes(dims_->size());
  std::ranges::transform(*dims_, sizes.begin(), &Dim::min);
  return sizes;
}

Dim Shape::element_count() const {
  if (!dims_) return {};
  return std::accumulate(dims_->begin(), dims_->end(), Dim(1), std::multiplies()).Clamped(0, Dim::kUnbounded);
}

bool ProvablyEqual(const Shape& a, const Shape& b) {
  return a.has_rank() && b.has_rank() &&
         std::ranges::equal(a.dims(), b.dims(), [](const Dim& x, const Dim& y) { return ProvablyEqual(x, y); });
}

Shape Either(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank() || a.rank() != b.rank()) return {};
  Dims dims;
  for (int64_t axis = 0; axis < a.rank(); ++axis) dims.push_back(Either(a[axis], b[axis]));
  return dims;
}

std::optional<Shape> Both(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return a.has_rank() ? a : b;
  if (a.rank() != b.rank()) return std::nullopt;
  Dims dims;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    const std::optional<Dim> dim = Both(a[axis], b[axis]);
    if (!dim) return std::nullopt;
    dims.push_back(*dim);
  }
  return dims;
}

std::string ToString(const Shape& shape) { return shape.has_rank() ? "[" + Join(shape.dims(), ",") + "]" : "[...]"; }

int64_t NormalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) ThrowInvalid("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints NormalizeAxes(Ints axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = NormalizeAxis(*axis, rank);
    if (std::find(axes.begin(), axis, *axis) != axis) ThrowInvalid("axis {} is given twice", *axis);
  }
  return axes;
}

Ints AxisRange(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

int64_t ElementCount(std::span<const int64_t> sizes) {
  // Zeros are left out of the check, so that no stride of an empty tensor overflows either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) ThrowInvalid("shape [{}] has a negative size", Join(sizes, ","));
    empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > limits::kElements)) {
      ThrowInvalid("shape [{}] has more than {} elements", Join(sizes, ","), limits::kElements);
    }
  }
  return empty ? 0 : count;
}

Ints DenseStrides(std::span<const int64_t> sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

}  // namespace opexpand
