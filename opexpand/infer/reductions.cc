// Inference for the ops that combine many elements into one: reductions, matrix products, convolutions and pools.
#include <algorithm>

#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/operands.h"
#include "opexpand/infer/window.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

Shape Reduced(const Shape& shape, Ints axes, bool keep_dims) {
  axes = NormalizeAxes(std::move(axes), shape.rank());
  Dims dims;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const bool reduced = std::ranges::find(axes, axis) != axes.end();
    if (!reduced || keep_dims) dims.push_back(reduced ? 1 : shape[axis]);
  }
  return dims;
}

// Carries the element of a reduction to a single one, as of the product of a shape.
Abstract ReducedElements(const Call& call, Dim total, Dim (*combine)(const Dim&, const Dim&, DType)) {
  const Abstract& input = call.Input(0);
  Abstract result{.shape = ReducedShape(call)};
  if (!input.elements || !result.shape.element_count().Is(1)) return result;
  for (const Dim& element : *input.elements) total = combine(total, element, input.dtype);
  result.elements = Dims{total};
  return result;
}

Abstract InferArgExtreme(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  if (!shape.has_rank()) return {.dtype = DType::kInt64};
  const int64_t axis = call.op.Int("axis");
  const Shape result = Reduced(shape, {axis}, call.op.Flag("keepdims"));
  if (shape[axis].Is(0) && result.element_count().min() > 0) ThrowInvalid("axis {} of {} is empty", axis, shape);
  return {.dtype = DType::kInt64, .shape = result};
}

Abstracts InferTopK(const Call& call, const ExpanderInfer& /*infer*/) {
  const Dim k = AsSize(ScalarInput(call, 1), "k");
  Shape shape = call.Input(0).shape;
  if (shape.has_rank()) {
    Dims dims = shape.dims();
    Dim& dim = dims[NormalizeAxis(call.op.Int("axis"), shape.rank())];
    if (k.min() > dim.max()) ThrowInvalid("k is {}, but axis {} of {} is shorter", k, call.op.Int("axis"), shape);
    dim = k.Clamped(0, dim.max());
    shape = std::move(dims);
  }
  return {{.shape = shape}, {.dtype = DType::kInt64, .shape = shape}};
}

Abstract InferMatMul(const Call& call) {
  const Shape& a = call.Input(0).shape;
  const Shape& b = call.Input(1).shape;
  RequireRank(call, 0, 1);
  RequireRank(call, 1, 1);
  if (!a.has_rank() || !b.has_rank()) return {};
  const Dim& inner = b[b.rank() == 1 ? 0 : -2];
  if (!MayBeEqual(a[-1], inner)) ThrowInvalid("can't multiply {} by {}: {} is not {}", a, b, a[-1], inner);
  const auto batch_of = [](const Shape& shape) {
    return Dims(shape.dims().begin(), shape.dims().end() - std::min<int64_t>(shape.rank(), 2));
  };
  const std::optional<Shape> batch = BroadcastShapes(batch_of(a), batch_of(b));
  if (!batch) ThrowInvalid("can't multiply {} by {}: their batch axes don't broadcast", a, b);
  Dims dims = batch->dims();
  if (a.rank() > 1) dims.push_back(a[-2]);
  if (b.rank() > 1) dims.push_back(b[-1]);
  return {.shape = std::move(dims)};
}

Abstract InferGemm(const Call& call) {
  const std::optional<Shape> matrix = Both(call.Input(1).shape, Shape::OfRank(2));
  if (!matrix) ThrowInvalid("input 1 must be a matrix, but has shape {}", call.Input(1).shape);
  const int64_t inner = call.op.Flag("transB") ? 1 : 0;
  RequireRank(call, 0, 1);
  if (!call.Input(0).shape.has_rank()) {
    return {.shape = call.op.Flag("any_rank") ? Shape() : Dims{Dim(), (*matrix)[1 - inner]}};
  }
  Dims dims = call.Input(0).shape.dims();
  if (call.op.Flag("transA") && dims.size() > 1) std::swap(dims.back(), dims[dims.size() - 2]);
  SameDim(dims.back(), (*matrix)[inner], "the inner sizes");
  dims.back() = (*matrix)[1 - inner];
  const Shape shape = dims;
  if (call.Has(2)) {
    const std::optional<Shape> sum = BroadcastShapes(shape, call.Input(2).shape);
    if (!sum || !Both(*sum, shape)) ThrowInvalid("C of shape {} does not broadcast to {}", call.Input(2).shape, shape);
  }
  return {.shape = shape};
}

// The input's shape, which must have two axes more than the kernel.
Shape ImageShape(const Call& call, int64_t spatial_rank) {
  const std::optional<Shape> shape = Both(call.Input(0).shape, Shape::OfRank(spatial_rank + 2));
  if (!shape || spatial_rank == 0) {
    ThrowInvalid("a kernel of {} axes does not suit an input of shape {}", spatial_rank, call.Input(0).shape);
  }
  return *shape;
}

Shape WindowedShape(const Window& window, const Shape& image, const Dim& channels) {
  Dims dims = {image[0], channels};
  for (int64_t axis = 0; axis < window.rank(); ++axis) dims.push_back(window.OutputSize(axis, image[axis + 2]));
  return dims;
}

// With the spatial sizes that kernel_shape gives, and the rank of the input, where the weights' own are unknown.
Shape WeightShape(const Call& call) {
  const Shape& weights = call.Input(1).shape;
  const Ints kernel = call.op.IntListOr("kernel_shape", {});
  if (kernel.empty()) {
    return weights.has_rank() || !call.Input(0).shape.has_rank() ? weights : Shape::OfRank(call.Input(0).shape.rank());
  }
  Dims dims(2);
  dims.insert(dims.end(), kernel.begin(), kernel.end());
  const std::optional<Shape> both = Both(weights, Shape(dims));
  if (!both) ThrowInvalid("kernel_shape [{}] does not match weights of shape {}", Join(kernel, ","), weights);
  return *both;
}

Abstract InferConv(const Call& call) {
  RequireRank(call, 0, 3);
  RequireRank(call, 1, 3);
  const Shape weights = WeightShape(call);
  if (!weights.has_rank()) return {};
  const Shape image = ImageShape(call, weights.rank() - 2);
  const int64_t group = call.op.Int("group");
  const Dim needed = weights[1] * group;
  if (group < 1 || (weights[0].is_static() && weights[0].size() % group != 0) || !MayBeEqual(image[1], needed) ||
      (weights[1].is_static() && !needed.is_static())) {
    ThrowInvalid("weights of shape {} in {} groups don't suit an input of shape {}", weights, group, image);
  }
  if (call.Has(2) && !Both(call.Input(2).shape, Shape(Dims{weights[0]}))) {
    ThrowInvalid("a bias of shape {} does not suit weights of shape {}", call.Input(2).shape, weights);
  }
  const Shape kernel = Dims(weights.dims().begin() + 2, weights.dims().end());
  if (kernel.is_static()) return {.shape = WindowedShape(Window::Of(call.op, kernel.sizes()), image, weights[0])};
  Dims dims = {image[0], weights[0]};
  dims.resize(image.rank());
  return {.shape = std::move(dims)};
}

Abstracts InferPool(const Call& call, const ExpanderInfer& /*infer*/) {
  const Window window = Window::Of(call.op, call.op.IntList("kernel_shape"));
  const Shape image = ImageShape(call, window.rank());
  const Shape shape = WindowedShape(window, image, image[1]);
  return {{.shape = shape}, {.dtype = DType::kInt64, .shape = shape}};
}

Abstract InferGlobalPool(const Call& call) {
  RequireRank(call, 0, 2);
  const Shape& shape = call.Input(0).shape;
  return {.shape = shape.has_rank() ? Reduced(shape, AxisRange(2, shape.rank()), true) : shape};
}

}  // namespace

Shape ReducedShape(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const bool keep_dims = call.op.Flag("keepdims");
  const std::optional<Dims> listed = call.Has(1) ? ListInput(call, 1) : Dims{};
  if (listed && listed->empty()) {
    if (call.op.IntOr("noop_with_empty_axes", 0) != 0) return shape;
    if (!keep_dims) return Shape::Scalar();
    return shape.has_rank() ? Dims(shape.rank(), 1) : Shape();
  }
  if (!shape.has_rank()) return {};
  if (const std::optional<Ints> axes = FixedListInput(call, 1)) return Reduced(shape, *axes, keep_dims);
  if (keep_dims) {
    Dims dims = shape.dims();
    for (Dim& dim : dims) dim = Either(dim, 1);
    return dims;
  }
  if (!listed) return {};
  if (std::ssize(*listed) > shape.rank()) ThrowInvalid("can't reduce {} axes of {}", listed->size(), shape);
  return Shape::OfRank(shape.rank() - std::ssize(*listed));
}

void RegisterReductionInference(CppInfer& infer) {
  RegisterSimple(infer, {"ReduceSum"}, [](const Call& call) { return ReducedElements(call, 0, AddElements); });
  RegisterSimple(infer, {"ReduceProd"}, [](const Call& call) { return ReducedElements(call, 1, MultiplyElements); });
  RegisterSimple(infer, {"ArgMax", "ArgMin"}, InferArgExtreme);
  RegisterSimple(infer, {"MatMul", "MatMulInteger"}, InferMatMul);
  RegisterSimple(infer, {"Gemm"}, InferGemm);
  RegisterSimple(infer, {"Conv"}, InferConv);
  RegisterSimple(infer, {"GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"}, InferGlobalPool);
  infer.Register("TopK", InferTopK);
  for (const char* pool : {"MaxPool", "AveragePool", "LpPool"}) infer.Register(pool, InferPool);
}

}  // namespace opexpand::inline internal
