// Inference for the ops that take parts of a tensor, or put parts together.
#include <algorithm>

#include "opexpand/infer/operands.h"
#include "opexpand/infer/slice.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

Dims SlicedElements(const Abstract& input, const std::vector<SliceRange>& ranges) {
  Ints strides = DenseStrides(input.shape.sizes());
  Ints counts;
  int64_t offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    counts.push_back(ranges[axis].count);
    offset += ranges[axis].start * strides[axis];
    strides[axis] *= ranges[axis].step;
  }
  return StridedElements(*input.elements, counts, strides, offset);
}

Abstract InferSlice(const Call& call) {
  const Abstract& input = call.Input(0);
  // Starts, ends, axes and steps.
  std::optional<Dims> lists[4];
  std::optional<size_t> count;
  for (size_t i = 0; i < 4; ++i) {
    if (call.Has(i + 1)) lists[i] = ListInput(call, i + 1);
    if (!lists[i]) continue;
    if (count && *count != lists[i]->size()) {
      ThrowInvalid("starts, ends, axes and steps differ in length: {} and {}", *count, lists[i]->size());
    }
    count = lists[i]->size();
  }
  if (!input.shape.has_rank()) return {};
  Dims dims = input.shape.dims();
  std::optional<Ints> axes = call.Has(3) ? FixedListInput(call, 3) : std::nullopt;
  if (!call.Has(3) && count) axes = AxisRange(0, *count);
  if (!axes) {
    for (Dim& dim : dims) dim = Dim::Between(0, dim.max());
    return {.shape = std::move(dims)};
  }
  axes = NormalizeAxes(*axes, input.shape.rank());
  const auto element = [&](size_t list, size_t i) { return lists[list] ? (*lists[list])[i] : Dim::AnyInteger(); };
  for (size_t i = 0; i < axes->size(); ++i) {
    Dim& dim = dims[(*axes)[i]];
    dim = SlicedSize(dim, element(0, i), element(1, i), call.Has(4) ? element(3, i) : 1);
  }
  Abstract result{.shape = std::move(dims)};
  if (!input.elements) return result;
  const std::optional<Ints> starts = FixedListInput(call, 1);
  const std::optional<Ints> ends = FixedListInput(call, 2);
  const std::optional<Ints> steps = call.Has(4) ? FixedListInput(call, 4) : Ints{};
  if (starts && ends && steps) {
    result.elements = SlicedElements(input, ResolveSlices(input.shape.sizes(), *starts, *ends, *axes, *steps));
  }
  return result;
}

Dims SplitSizes(const Call& call, const Dim& total) {
  const int64_t count = std::ssize(call.outputs);
  if (count == 0) ThrowInvalid("has no outputs");
  if (!call.Has(1)) {
    if (call.op.IntOr("num_outputs", count) != count) {
      ThrowInvalid("num_outputs is {}, but it has {} outputs", call.op.Int("num_outputs"), count);
    }
    // Without num_outputs, the parts must be equal.
    const Dim part =
        call.op.HasAttr("num_outputs") || total.is_static() ? CeilDiv(total, count) : ExactDiv(total, count);
    Dims sizes(count, part.Clamped(0, total.max()));
    if (call.op.HasAttr("num_outputs") || total.is_static()) {
      sizes.back() = AsSize(total - part * (count - 1), "the last part's size");
    }
    return sizes;
  }
  Dims sizes = ListInput(call, 1).value_or(Dims(count));
  if (std::ssize(sizes) != count) ThrowInvalid("split has {} sizes for {} outputs", sizes.size(), count);
  Dim sum = 0;
  for (Dim& size : sizes) {
    size = AsSize(size, "a part's size");
    if (size.min() > total.max()) ThrowInvalid("a part of {} is larger than the whole, {}", size, total);
    size = size.Clamped(0, total.max());
    sum = sum + size;
  }
  SameDim(sum, total, "the sum of the parts and the axis");
  return sizes;
}

Abstracts InferSplit(const Call& call, const ExpanderInfer& /*infer*/) {
  const Abstract& input = call.Input(0);
  if (!input.shape.has_rank()) return {};
  const int64_t axis = NormalizeAxis(call.op.Int("axis"), input.shape.rank());
  Abstracts parts;
  Dim start = 0;
  for (const Dim& size : SplitSizes(call, input.shape[axis])) {
    Dims dims = input.shape.dims();
    dims[axis] = size;
    Abstract& part = parts.emplace_back(Abstract{.shape = std::move(dims)});
    const Dim end = start + size;
    if (input.elements && end.is_static() && start.is_static() && end.size() <= input.shape[axis].size()) {
      part.elements =
          SlicedElements(input, ResolveSlices(input.shape.sizes(), {start.size()}, {end.size()}, {axis}, {}));
    }
    start = end;
  }
  return parts;
}

std::optional<Dims> ConcatenatedElements(const Call& call, const Shape& shape, int64_t axis) {
  const auto has_elements = [](const Abstract* input) { return input->elements.has_value(); };
  const auto is_small = [](const Abstract* input) { return IsSmall(input->shape); };
  if (std::ranges::none_of(call.inputs, has_elements) || !IsSmall(shape) ||
      !std::ranges::all_of(call.inputs, is_small)) {
    return std::nullopt;
  }
  const Ints sizes = shape.sizes();
  const int64_t rows = ElementCount(sizes) == 0 ? 0 : ElementCount(std::span(sizes).first(axis));
  Dims elements;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Abstract* input : call.inputs) {
      const Dims all = *ElementsOf(*input);
      const int64_t length = std::ssize(all) / rows;
      elements.insert(elements.end(), all.begin() + row * length, all.begin() + (row + 1) * length);
    }
  }
  return elements;
}

Abstract InferConcat(const Call& call) {
  if (call.inputs.empty()) ThrowInvalid("has no inputs");
  Shape common;
  Dim total = 0;
  int64_t axis = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Shape& shape = call.Input(i).shape;
    if (!shape.has_rank()) {
      total = total + Dim();
      continue;
    }
    axis = NormalizeAxis(call.op.Int("axis"), shape.rank());
    Dims dims = shape.dims();
    total = total + std::exchange(dims[axis], Dim());
    const std::optional<Shape> both = Both(common, Shape(dims));
    if (!both) ThrowInvalid("input {} has shape {}, but those before it have {}", i, shape, common);
    common = *both;
  }
  if (!common.has_rank()) return {};
  Dims dims = common.dims();
  dims[axis] = AsSize(total, "the joined size");
  const Shape shape = std::move(dims);
  return {.shape = shape, .elements = ConcatenatedElements(call, shape, axis)};
}

Abstract InferPad(const Call& call) {
  RequireOneOf(call.op, "mode", {"constant", "reflect", "edge", "wrap"});
  const Shape& shape = call.Input(0).shape;
  const std::optional<Dims> listed = ListInput(call, 1);
  if (call.Has(2) && !call.Input(2).shape.element_count().Is(0)) ScalarInput(call, 2);
  if (!shape.has_rank()) return {.shape = listed && !call.Has(3) ? Shape::OfRank(std::ssize(*listed) / 2) : Shape()};
  const std::optional<Ints> given = call.Has(3) ? FixedListInput(call, 3) : AxisRange(0, shape.rank());
  if (!given) return {.shape = Shape::OfRank(shape.rank())};
  const Ints axes = NormalizeAxes(*given, shape.rank());
  const Dims pads = listed.value_or(Dims(2 * axes.size(), Dim::AnyInteger()));
  if (pads.size() != 2 * axes.size()) ThrowInvalid("pads has {} values for {} axes", pads.size(), axes.size());
  Dims dims = shape.dims();
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[i + axes.size()];
    Dim& dim = dims[axes[i]];
    const Dim kept = dim + Min(before, 0) + Min(after, 0);
    if (kept.max() <= 0 && (before.min() > 0 || after.min() > 0) && call.op.String("mode") != "constant") {
      ThrowInvalid("mode '{}' has no elements to repeat on axis {} of {}", call.op.String("mode"), axes[i], shape);
    }
    const bool fixed = dim.is_static() && before.is_static() && after.is_static();
    dim = AsSize(dim + before + after, "a padded size");
    if (fixed && !dim.is_static()) ThrowInvalid("pads of {} and {} overflow", before, after);
  }
  return {.shape = std::move(dims)};
}

Dims GatheredElements(const Abstract& data, const Dims& indices, int64_t axis) {
  const Ints sizes = data.shape.sizes();
  const int64_t inner = DenseStrides(sizes)[axis];
  Dims elements;
  for (int64_t row = 0; row < std::ssize(*data.elements); row += sizes[axis] * inner) {
    for (const Dim& index : indices) {
      for (int64_t i = 0; i < inner; ++i) {
        const int64_t position = index.min() < 0 ? index.min() + sizes[axis] : index.min();
        elements.push_back((*data.elements)[row + position * inner + i]);
      }
    }
  }
  return elements;
}

Abstract InferGather(const Call& call) {
  const Abstract& data = call.Input(0);
  const Abstract& indices = call.Input(1);
  if (!data.shape.has_rank()) return {};
  const int64_t axis = NormalizeAxis(call.op.Int("axis"), data.shape.rank());
  if (!indices.shape.has_rank()) return {};
  Dims dims = data.shape.dims();
  dims.insert(dims.erase(dims.begin() + axis), indices.shape.dims().begin(), indices.shape.dims().end());
  Abstract result{.shape = std::move(dims)};
  if (!indices.elements || !indices.ints()) return result;
  const int64_t size = data.shape[axis].max();
  for (const Dim& index : *indices.elements) {
    if (index.min() >= size || index.min() < -size) {
      ThrowInvalid("index {} is out of range for axis {} of {}", index, axis, data.shape);
    }
  }
  if (data.elements && IsSmall(result.shape)) result.elements = GatheredElements(data, *indices.elements, axis);
  return result;
}

// Of GatherElements and ScatterElements.
void CheckElementIndices(const Call& call) {
  const Shape& data = call.Input(0).shape;
  const Shape& indices = call.Input(1).shape;
  if (!data.has_rank()) return;
  const int64_t along = NormalizeAxis(call.op.Int("axis"), data.rank());
  if (!indices.has_rank()) return;
  bool fits = indices.rank() == data.rank();
  for (int64_t axis = 0; fits && axis < data.rank(); ++axis) {
    fits = axis == along || indices[axis].min() <= data[axis].max();
  }
  if (!fits) ThrowInvalid("indices of shape {} don't fit data of shape {}", indices, data);
}

Abstract InferGatherElements(const Call& call) {
  CheckElementIndices(call);
  const Shape& data = call.Input(0).shape;
  const Shape& indices = call.Input(1).shape;
  return {.shape = indices.has_rank() || !data.has_rank() ? indices : Shape::OfRank(data.rank())};
}

// The shape of what a GatherND takes, and a ScatterND puts.
Shape IndexedShape(const Call& call, int64_t batch_axes) {
  const Shape& data = call.Input(0).shape;
  const Shape& indices = call.Input(1).shape;
  RequireRank(call, 1, 1);
  if (!indices.has_rank()) return {};
  const int64_t most_axes = data.has_rank() ? data.rank() : limits::kRank;
  if (batch_axes < 0 || batch_axes >= indices.rank() || indices[-1].min() > most_axes - batch_axes) {
    ThrowInvalid("indices of shape {} don't fit data of shape {} with {} batch axes", indices, data, batch_axes);
  }
  if (!data.has_rank() || !indices[-1].is_static()) return {};
  Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  dims.insert(dims.end(), data.dims().begin() + batch_axes + indices[-1].size(), data.dims().end());
  return dims;
}

Abstract Scattered(const Call& call, const Shape& needed) {
  RequireOneOf(call.op, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  const Shape& updates = call.Input(2).shape;
  if (!Both(updates, needed)) ThrowInvalid("updates have shape {}, but the indices ask for {}", updates, needed);
  return {.shape = call.Input(0).shape};
}

Abstract InferNonZero(const Call& call) {
  const Abstract& input = call.Input(0);
  Dim count = Dim::Between(0, input.shape.element_count().max());
  if (input.constant && IsCompute(input.dtype)) {
    int64_t found = 0;
    for (int64_t i = 0, end = input.constant.element_count(); i < end; ++i) found += input.constant.DoubleAt(i) != 0;
    count = found;
  } else if (const std::optional<Ints> values = input.ints()) {
    count = std::ssize(*values) - std::ranges::count(*values, 0);
  }
  // A scalar counts as a vector of one element, as in ONNX Runtime.
  const Dim rank = input.shape.has_rank() ? Dim(std::max<int64_t>(input.shape.rank(), 1)) : Dim();
  return {.dtype = DType::kInt64, .shape = Dims{rank, count}};
}

}  // namespace

void RegisterIndexingInference(CppInfer& infer) {
  infer.Register("Split", InferSplit);
  RegisterSimple(infer, {"Concat"}, InferConcat);
  RegisterSimple(infer, {"Gather"}, InferGather);
  RegisterSimple(infer, {"GatherElements"}, InferGatherElements);
  RegisterSimple(infer, {"NonZero"}, InferNonZero);
  RegisterSimple(infer, {"Pad"}, InferPad);
  RegisterSimple(infer, {"Slice"}, InferSlice);
  RegisterSimple(infer, {"GatherND"},
                 [](const Call& call) { return Abstract{.shape = IndexedShape(call, call.op.Int("batch_dims"))}; });
  RegisterSimple(infer, {"ScatterND"}, [](const Call& call) { return Scattered(call, IndexedShape(call, 0)); });
  RegisterSimple(infer, {"ScatterElements", "Scatter"}, [](const Call& call) {
    CheckElementIndices(call);
    return Scattered(call, call.Input(1).shape);
  });
}

}  // namespace opexpand::inline internal
