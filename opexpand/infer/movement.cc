// Inference for the ops that make, reshape, reorder or repeat a tensor.
#include <algorithm>
#include <cmath>

#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/operands.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/infer/reshape.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

Dim Product(Dims::const_iterator begin, Dims::const_iterator end) { return Shape(Dims(begin, end)).element_count(); }

// The first input's elements, in the same order under another shape.
Abstract Reshaped(const Call& call, Shape shape) {
  return {.shape = std::move(shape), .elements = call.Input(0).elements};
}

Abstract InferConstant(const Call& call) {
  if (!call.op.HasAttr("value")) return {};
  return Abstract::Of(call.op.TensorAttr("value"));
}

Abstract InferIdentity(const Call& call) {
  Abstract result = call.Input(0);
  result.constant = {};
  return result;
}

Abstract InferShape(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  if (!shape.has_rank()) return {.dtype = DType::kInt64, .shape = Shape::OfRank(1)};
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + shape.rank() : axis, 0, shape.rank());
  };
  const int64_t start = position(call.op.IntOr("start", 0));
  const int64_t end = std::max(start, position(call.op.IntOr("end", shape.rank())));
  return {DType::kInt64, Dims{end - start}, Dims(shape.dims().begin() + start, shape.dims().begin() + end)};
}

// The size that makes `others` hold as many elements as `input`. Zeros on both sides cancel, as symbols do.
Dim RemainingSize(Dims input, Dims others) {
  const auto is_zero = [](const Dim& dim) { return dim.Is(0); };
  const size_t input_zeros = std::erase_if(input, is_zero);
  const size_t other_zeros = std::erase_if(others, is_zero);
  if (input_zeros > other_zeros) return 0;
  const Dim total = Shape(input).element_count();
  const Dim divisor = Shape(others).element_count();
  if (other_zeros > 0 && !total.is_static()) return {};
  if (other_zeros > 0 && total.is_static() && divisor.is_static() && total.size() % divisor.size() != 0) return 0;
  return ExactDiv(total, divisor).Clamped(0, Dim::kUnbounded);
}

// An element of Reshape's shape that is not fixed. At run time it may be -1, or a 0 that copies.
Dim DynamicReshapeSize(const Dim& element, const Shape& input, int64_t axis, bool allow_zero) {
  if (element.min() < 0) return {};
  if (allow_zero || CopiesOnlyZero(element, input, axis)) return element;
  if (!input.has_rank()) return {};
  return axis < input.rank() ? Dim::Between(0, std::max(element.max(), input[axis].max())) : element;
}

Abstract InferReshape(const Call& call) {
  const Shape& input = call.Input(0).shape;
  const std::optional<Dims> asked = ListInput(call, 1);
  if (!asked) return {};
  const bool allow_zero = call.op.IntOr("allowzero", 0) != 0;
  const auto refuse = [&](const char* why) {
    ThrowInvalid("can't make {} into [{}]: {}", input, Join(*asked, ","), why);
  };

  Dims dims = *asked;
  // Both without the copied axes, which cancel even where their sizes have no names.
  Dims input_factors = input.has_rank() ? input.dims() : Dims{Dim()};
  Dims other_factors;
  std::optional<int64_t> open_axis;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    Dim& dim = dims[axis];
    if (dim.Is(-1)) {
      if (open_axis) refuse("only one size can be -1");
      open_axis = axis;
    } else if (dim.Is(0) && !allow_zero) {
      if (input.has_rank() && axis >= input.rank()) refuse("a 0 copies an axis that the input lacks");
      dim = input.has_rank() ? std::exchange(input_factors[axis], 1) : Dim();
    } else {
      if (dim.max() < -1) refuse("a size is below -1");
      if (!dim.is_static()) dim = DynamicReshapeSize(dim, input, axis, allow_zero);
      other_factors.push_back(dim);
    }
  }
  if (open_axis) dims[*open_axis] = RemainingSize(std::move(input_factors), std::move(other_factors));
  Shape shape = std::move(dims);
  if (!MayBeEqual(input.element_count(), shape.element_count())) refuse("the numbers of elements differ");
  return Reshaped(call, std::move(shape));
}

Abstract InferFlatten(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  if (!shape.has_rank()) return {.shape = Shape::OfRank(2)};
  const int64_t axis = call.op.Int("axis");
  const auto middle = shape.dims().begin() + (axis == shape.rank() ? axis : NormalizeAxis(axis, shape.rank()));
  return Reshaped(call, Dims{Product(shape.dims().begin(), middle), Product(middle, shape.dims().end())});
}

Abstract InferSqueeze(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const std::optional<Dims> listed = call.Has(1) ? ListInput(call, 1) : Dims{};
  if (!shape.has_rank() || !listed) return {};
  Dims dims = shape.dims();
  if (listed->empty()) {
    std::erase_if(dims, [](const Dim& dim) { return dim.Is(1); });
    if (std::ranges::any_of(dims, [](const Dim& dim) { return dim.MayBe(1); })) return {};
    return Reshaped(call, std::move(dims));
  }
  if (listed->size() > dims.size()) ThrowInvalid("can't remove {} axes from {}", listed->size(), shape);
  const std::optional<Ints> fixed = FixedListInput(call, 1);
  if (!fixed) return {.shape = Shape::OfRank(dims.size() - listed->size())};
  Ints axes = NormalizeAxes(*fixed, shape.rank());
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) {
    if (!dims[axis].MayBe(1)) ThrowInvalid("axis {} of {} is not 1", axis, shape);
    dims.erase(dims.begin() + axis);
  }
  return Reshaped(call, std::move(dims));
}

Abstract InferUnsqueeze(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const std::optional<Dims> listed = ListInput(call, 1);
  if (!shape.has_rank() || !listed) return {};
  const int64_t rank = shape.rank() + std::ssize(*listed);
  const std::optional<Ints> fixed = FixedListInput(call, 1);
  if (!fixed) return {.shape = Shape::OfRank(rank)};
  Ints axes = NormalizeAxes(*fixed, rank);
  std::ranges::sort(axes);
  Dims dims = shape.dims();
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return Reshaped(call, std::move(dims));
}

Abstract InferTranspose(const Call& call) {
  const Abstract& input = call.Input(0);
  Ints perm = call.op.IntListOr("perm", {});
  if (!input.shape.has_rank() && perm.empty()) return {};
  const Shape shape = input.shape.has_rank() ? input.shape : Shape::OfRank(std::ssize(perm));
  const Ints identity = AxisRange(0, shape.rank());
  if (!call.op.HasAttr("perm")) perm.assign(identity.rbegin(), identity.rend());
  if (!std::ranges::is_permutation(perm, identity)) {
    ThrowInvalid("perm [{}] is not an order of the axes of {}", Join(perm, ","), shape);
  }
  Dims dims;
  for (const int64_t axis : perm) dims.push_back(shape[axis]);
  Abstract result{.shape = std::move(dims)};
  if (input.elements) {
    const Ints strides = DenseStrides(shape.sizes());
    for (int64_t& axis : perm) axis = strides[axis];
    result.elements = StridedElements(*input.elements, result.shape.sizes(), perm);
  }
  return result;
}

Abstract Broadcast(const Abstract& input, const Shape& shape) {
  return {.shape = shape, .elements = input.elements ? BroadcastElements(input, shape) : std::nullopt};
}

Shape SizesInput(const Call& call, size_t index) {
  std::optional<Dims> dims = ListInput(call, index);
  if (!dims) return {};
  for (Dim& dim : *dims) dim = AsSize(dim, "a size");
  return *std::move(dims);
}

Abstract InferExpand(const Call& call) {
  const Abstract& input = call.Input(0);
  const Shape asked = SizesInput(call, 1);
  const std::optional<Shape> shape = BroadcastShapes(input.shape, asked);
  if (!shape) ThrowInvalid("an input of shape {} does not broadcast with {}", input.shape, asked);
  return Broadcast(input, *shape);
}

Abstract InferBroadcastTo(const Call& call) {
  const Abstract& input = call.Input(0);
  const std::optional<Dims> asked = ListInput(call, 1);
  if (!asked) return {};
  const auto refuse = [&](const char* why) {
    ThrowInvalid("can't broadcast {} to [{}]: {}", input.shape, Join(*asked, ","), why);
  };
  const Shape from = input.shape.has_rank() ? input.shape : Shape::OfRank(std::ssize(*asked));
  const int64_t added = std::ssize(*asked) - from.rank();
  if (added < 0) refuse("the input has more axes");
  Dims dims = *asked;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    Dim& dim = dims[axis];
    if (dim.Is(-1) && axis < added) refuse("-1 stands for an axis that the input lacks");
    const Dim own = axis < added ? 1 : from[axis - added];
    if (dim.MayBe(-1) && axis >= added) {
      dim = dim.max() < 0 || !own.MayBe(1) ? own : Either(own, AsSize(dim, "a size"));
      continue;
    }
    dim = AsSize(dim, "a size");
    if (!own.MayBe(1) && !MayBeEqual(own, dim)) refuse("only a size of 1 can change");
    if (!own.MayBe(1)) dim = *Both(own, dim);
  }
  return Broadcast(input, std::move(dims));
}

Abstract InferTile(const Call& call) {
  const Shape& input = call.Input(0).shape;
  const Shape repeats = SizesInput(call, 1);
  if (!input.has_rank() && !repeats.has_rank()) return {};
  if (!input.has_rank() || !repeats.has_rank()) {
    return {.shape = Shape::OfRank((input.has_rank() ? input : repeats).rank())};
  }
  if (input.rank() != repeats.rank()) ThrowInvalid("repeats {} don't match the axes of {}", repeats, input);
  Dims dims = input.dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = AsSize(dims[axis] * repeats[axis], "a size");
  return {.shape = std::move(dims)};
}

Abstract InferConstantOfShape(const Call& call) {
  if (!call.op.HasAttr("value")) return {.dtype = DType::kFloat32, .shape = SizesInput(call, 0)};
  const Tensor& value = call.op.TensorAttr("value");
  if (value.element_count() != 1) ThrowInvalid("value must have one element, but is {}", value);
  Abstract result = Broadcast(Abstract::Of(value.Reshaped({})), SizesInput(call, 0));
  result.dtype = value.dtype();
  return result;
}

// max(ceil((limit - start) / delta), 0), as ONNX Runtime computes it: the difference is rounded to its type.
Dim FloatRangeSize(const Call& call) {
  if (!std::ranges::all_of(call.inputs, [](const Abstract* input) { return bool{input->constant}; })) return {};
  const auto number = [&](size_t index) { return call.Input(index).constant.DoubleAt(0); };
  const double span = number(1) - number(0);
  const double count =
      std::ceil((call.Input(0).dtype == DType::kFloat64 ? span : static_cast<float>(span)) / number(2));
  if (number(2) == 0 || std::isnan(count) || count > limits::kElements) {
    ThrowInvalid("can't count from {} to {} in steps of {}", number(0), number(1), number(2));
  }
  return static_cast<int64_t>(std::max(count, 0.0));
}

Dim IntegerRangeSize(const Dim& start, const Dim& limit, const Dim& delta) {
  if (delta.Is(0)) ThrowInvalid("delta is 0");
  if (delta.min() < 0 && delta.max() > 0) return {};
  const bool rising = delta.min() >= 0;
  const Dim count = rising ? CeilDiv(limit - start, delta) : CeilDiv(start - limit, delta * -1);
  if (!count.is_static() && start.is_static() && limit.is_static() && delta.is_static()) {
    ThrowInvalid("counting from {} to {} in steps of {} overflows", start, limit, delta);
  }
  return Max(count, 0);
}

Abstract InferRange(const Call& call) {
  const Dim start = ScalarInput(call, 0);
  const Dim limit = ScalarInput(call, 1);
  const Dim delta = ScalarInput(call, 2);
  Abstract result{.dtype = SignatureOutputType(call, 0)};
  result.shape = Dims{IsFloat(result.dtype) ? FloatRangeSize(call) : IntegerRangeSize(start, limit, delta)};
  if (result.CanCarryElements()) {
    result.elements.emplace();
    for (int64_t i = 0; i < result.shape[0].size(); ++i) result.elements->push_back(start + delta * i);
  }
  return result;
}

}  // namespace

void RegisterMovementInference(CppInfer& infer) {
  RegisterSimple(infer, {"Constant"}, InferConstant);
  RegisterSimple(infer, {"ConstantOfShape"}, InferConstantOfShape);
  RegisterSimple(infer, {"Expand"}, InferExpand);
  RegisterSimple(infer, {"Flatten"}, InferFlatten);
  RegisterSimple(infer, {"Identity"}, InferIdentity);
  RegisterSimple(infer, {"Range"}, InferRange);
  RegisterSimple(infer, {"Reshape"}, InferReshape);
  RegisterSimple(infer, {"Shape"}, InferShape);
  RegisterSimple(infer, {"Squeeze"}, InferSqueeze);
  RegisterSimple(infer, {"Tile"}, InferTile);
  RegisterSimple(infer, {"Transpose"}, InferTranspose);
  RegisterSimple(infer, {"Unsqueeze"}, InferUnsqueeze);
  RegisterSimple(infer, {"opexpand.BroadcastTo"}, InferBroadcastTo);
  RegisterSimple(infer, {"Size"}, [](const Call& call) {
    return Abstract{DType::kInt64, Shape::Scalar(), Dims{call.Input(0).shape.element_count()}};
  });
}

}  // namespace opexpand::inline internal
