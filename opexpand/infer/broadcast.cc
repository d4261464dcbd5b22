#include "opexpand/infer/broadcast.h"

#include <algorithm>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// The dim at a negative axis; 1 before the first.
Dim AlignedDim(const Shape& shape, int64_t axis) { return -axis <= shape.rank() ? shape[axis] : Dim(1); }

// Called where input `later` does not broadcast with those before it. Two of them clash, or else only all together do.
[[noreturn]] void ThrowClash(const Call& call, size_t later, const Shape& so_far) {
  const auto name = [&](size_t index) {
    const Parameter* parameter = call.op.signature().InputAt(index);
    const bool named = parameter != nullptr && parameter->arity != Arity::kVariadic;
    return Format("input {}{} of shape {}", index, named ? " ('" + parameter->name + "')" : "",
                  call.Input(index).shape);
  };
  const Shape& b = call.Input(later).shape;
  for (size_t earlier = 0; earlier < later; ++earlier) {
    if (!call.Has(earlier) || !call.Input(earlier).shape.has_rank()) continue;
    const Shape& a = call.Input(earlier).shape;
    for (int64_t axis = -1; axis >= -std::min(a.rank(), b.rank()); --axis) {
      if (BroadcastDims(a[axis], b[axis])) continue;
      ThrowInvalid("{}: {} and {} don't broadcast: axis {} is {} in one and {} in the other", call.op.name(),
                   name(earlier), name(later), axis, a[axis], b[axis]);
    }
  }
  ThrowInvalid("{}: {} does not broadcast with {}, the shape of those before it", call.op.name(), name(later), so_far);
}

}  // namespace

std::optional<Dim> BroadcastDims(const Dim& a, const Dim& b) {
  if (a.Is(1)) return b;
  if (b.Is(1)) return a;
  if (ProvablyEqual(a, b) || (!a.MayBe(1) && !b.MayBe(1))) return Both(a, b);
  if (!a.MayBe(1)) return a;
  if (!b.MayBe(1)) return b;
  return Dim::Between(std::min(a.min(), b.min()), std::max(a.max(), b.max()));
}

std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape();
  Dims dims;
  for (int64_t axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    std::optional<Dim> dim = BroadcastDims(AlignedDim(a, axis), AlignedDim(b, axis));
    if (!dim) return std::nullopt;
    dims.push_back(*std::move(dim));
  }
  return dims;
}

Shape BroadcastInputs(const Call& call) {
  Shape shape = Shape::Scalar();
  bool ranked = true;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.Has(i)) continue;
    ranked &= call.Input(i).shape.has_rank();
    if (!call.Input(i).shape.has_rank()) continue;
    std::optional<Shape> next = BroadcastShapes(shape, call.Input(i).shape);
    if (!next) ThrowClash(call, i, shape);
    shape = *std::move(next);
  }
  return ranked ? shape : Shape();
}

}  // namespace opexpand
