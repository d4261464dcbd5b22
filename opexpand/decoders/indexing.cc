// Fixed shapes for the ops that pick entries by their positions.
#include <algorithm>

#include "opexpand/decoders/step.h"
#include "opexpand/emitter/helpers.h"
#include "opexpand/emitter/simplify.h"
#include "opexpand/ir/limits.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"

namespace opexpand::decoders {
namespace {

using enum OpTrait;

// The axis of a reshape's input that is this axis of its result, if it only adds and removes axes of 1.
std::optional<int64_t> AxisBefore(const Shape& before, const Shape& after, int64_t axis) {
  const auto long_axes = [](const Shape& shape) {
    Ints axes = AxisRange(0, shape.rank());
    std::erase_if(axes, [&](int64_t each) { return shape[each].Is(1); });
    return axes;
  };
  const Ints from = long_axes(before);
  const Ints to = long_axes(after);
  if (!std::ranges::equal(from, to, [&](int64_t a, int64_t b) { return ProvablyEqual(before[a], after[b]); }))
    return {};
  return from[std::ranges::find(to, axis) - to.begin()];
}

// Whether each element is its own position along that axis.
bool CountsAlong(const Graph& graph, ValueId id, int64_t axis) {
  const bool is_zero = graph.value(id).abstract.shape[axis].Is(1);
  while (true) {
    const Abstract& value = graph.value(id).abstract;
    if (value.constant) {
      const Ints& sizes = value.constant.sizes();
      for (int64_t at = 0, stride = is_zero ? 1 : DenseStrides(sizes)[axis]; at < value.constant.element_count();
           ++at) {
        if (value.constant.IntAt(at) != (is_zero ? 0 : at / stride % sizes[axis])) return false;
      }
      return true;
    }
    const Node* node = ProducerOf(graph, id);
    if (node == nullptr) return false;
    const Call call = graph.CallOf(*node);
    if (const std::optional<size_t> passed = PassedInput(call)) {
      id = node->inputs[*passed];
      continue;
    }
    if (node->op.name() == "Range")
      return !is_zero && call.Input(0).ints() == Ints{0} && call.Input(2).ints() == Ints{1};
    if (!node->op.Is(kOnlyReshapes) && !node->op.Is(kOnlyExpands)) return false;
    id = node->inputs[0];
    if (is_zero) continue;
    const Shape& before = call.Input(0).shape;
    const int64_t from = node->op.Is(kOnlyExpands) ? axis - (value.shape.rank() - before.rank())
                                                   : AxisBefore(before, value.shape, axis).value_or(-1);
    if (from < 0 || !ProvablyEqual(before[from], value.shape[axis])) return false;
    axis = from;
  }
}

// Where a slice starts, counted from the front.
Extent StartOf(const Step& step, const Dim& index, const Dim& size) {
  const Dim start = index.max() < -limits::kElements ? 0 : index.max() < 0 ? index + size : index;
  const std::optional<Extent> extent = step.sizes.AsNumber(start);
  if (!extent || start.min() < 0 || (size - start).min() < 0) {
    Decline("it starts at {}, which may lie outside an axis of {}", index, size);
  }
  return *extent;
}

Fixed Slice(Step& step) {
  const Layout from = step.LayoutOf(0);
  const Layout to = step.ResultLayout();
  const Dims& starts = step.Elements(1);
  const Dims& ends = step.Elements(2);
  const Ints axes =
      NormalizeAxes(step.call.Has(3) ? step.Constants(3) : AxisRange(0, std::ssize(starts)), std::ssize(to));
  const Ints strides = step.call.Has(4) ? step.Constants(4) : Ints(axes.size(), 1);
  if (std::ranges::all_of(axes, [&](int64_t axis) { return !Varies(from[axis]); }) && step.call.Input(1).ints() &&
      step.call.Input(2).ints()) {
    return step.Repeated(step.Inputs())[0];
  }
  Value x = step.Input(0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t axis = axes[index];
    if (!Varies(from[axis]) && starts[index].is_static() && ends[index].is_static()) {
      x = step.e.Slice(x, axis, starts[index].size(), ends[index].size(), strides[index]);
      continue;
    }
    if (strides[index] != 1) Decline("it takes steps of {} along an axis that counts rows or tokens", strides[index]);
    if (from[axis] == to[axis]) continue;
    const Extent& whole = Sole(from[axis]);
    const Extent& part = Sole(to[axis]);
    const Extent start = StartOf(step, starts[index], step.sizes.DimOf(whole));
    const bool lies_together = part.past != 0 ? whole.past != 0 && start == Extent()
                                              : start.past == whole.past && start.tokens == 0 && start.rest >= 0;
    const int64_t first = step.sizes.Room(start);
    if (lies_together && first + step.sizes.Room(part) <= step.sizes.Room(whole)) {
      x = step.e.Slice(x, axis, first, first + step.sizes.Room(part));
    } else {
      x = step.e.Gather(x, step.counts.Entries(step.counts.Positions(part) + step.counts.Number(start), {whole}), axis);
    }
  }
  return {x, to};
}

// Whether the indices are 0, 1, 2, ... for a whole axis of that size, as when PyTorch maps a mask over its keys.
bool PicksAll(const Step& step, const Dim& size) {
  const Shape& shape = step.call.Input(1).shape;
  if (!ProvablyEqual(shape.element_count(), size)) return false;
  const auto axis = std::ranges::find_if(shape.dims(), [&](const Dim& dim) { return ProvablyEqual(dim, size); });
  return axis != shape.dims().end() && CountsAlong(step.graph, step.node.inputs[1], axis - shape.dims().begin());
}

// An index for a row that is not filled may be anything.
Value SafeIndices(Step& step) {
  Value indices = step.Input(1);
  const Layout layout = step.LayoutOf(1);
  for (int64_t axis = 0; axis < std::ssize(layout); ++axis) {
    if (std::ranges::count(layout[axis], 1, &Extent::past) > 0) {
      indices = step.counts.Masked(indices, axis, Sole(layout[axis]), 0);
    }
  }
  return indices;
}

Fixed Gather(Step& step) {
  const Layout data = step.LayoutOf(0);
  const int64_t axis = NormalizeAxis(step.op.Int("axis"), std::ssize(data));
  if (!Varies(data[axis])) return step.Repeated({step.Input(0), SafeIndices(step)})[0];
  if (data[axis].size() == 1 && PicksAll(step, step.sizes.DimOf(data[axis]))) {
    return step.Giving(step.e.Reshape(step.Input(0), step.sizes.Room(step.ResultLayout())));
  }
  const Value positions = FromStart(step.Input(1), step.counts.Size(data[axis]));
  return step.Repeated({step.Input(0), step.counts.Entries(positions, data[axis])})[0];
}

// With the same entries on all other axes that vary.
Treatment GatherElements(Step& step) {
  const Layout data = step.LayoutOf(0);
  const Layout indices = step.LayoutOf(1);
  const int64_t picked = NormalizeAxis(step.op.Int("axis"), std::ssize(data));
  for (int64_t axis = 0; axis < std::ssize(data); ++axis) {
    const bool is_alike = data[axis] == indices[axis] || (!Varies(data[axis]) && !Varies(indices[axis]));
    if (axis != picked && !is_alike) return std::nullopt;
  }
  if (!Varies(data[picked])) return step.Repeated({step.Input(0), SafeIndices(step)});
  const Value positions = FromStart(step.Input(1), step.counts.Size(data[picked]));
  return step.Repeated({step.Input(0), step.counts.Entries(positions, data[picked])});
}

// Each entry looks for its own update, since one that only pads the chunk must not be written.
Treatment TensorScatter(Step& step) {
  if (step.op.String("mode") != "linear") return std::nullopt;
  Emitter& e = step.e;
  const Layout layout = step.LayoutOf(0);
  const int64_t rank = std::ssize(layout);
  const int64_t axis = NormalizeAxis(step.op.Int("axis"), rank);
  const AxisLayout updates = step.LayoutOf(1)[axis];
  Value offsets = AppendAxes(step.counts.Positions(Sole(layout[axis])), rank - 1 - axis);
  if (step.call.Has(2)) offsets = offsets - AppendAxes(step.Input(2), rank - 1);
  const Value entries = e.Expand(step.counts.Entries(offsets, updates), step.sizes.Room(layout));
  const Value is_written = e.Min(offsets + 1, step.counts.Size(updates) - offsets) > 0;
  return std::vector{step.Giving(Select(is_written, e.GatherElements(step.Input(1), entries, axis), step.Input(0)))};
}

// PyTorch spells x[:] = y as a scatter to every position.
Treatment ScatterToAll(Step& step) {
  const Node* grid = ProducerOf(step.graph, step.node.inputs[1], "Concat");
  const Layout layout = step.LayoutOf(0);
  const int64_t rank = std::ssize(layout);
  if (grid == nullptr || std::ssize(grid->inputs) != rank || step.op.String("reduction") != "none" ||
      step.LayoutOf(2) != layout || NormalizeAxis(grid->op.Int("axis"), rank + 1) != rank) {
    return std::nullopt;
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!CountsAlong(step.graph, grid->inputs[axis], axis)) return std::nullopt;
  }
  return std::vector{step.Giving(step.Input(2))};
}

}  // namespace

Treatment FixIndexing(Step& step) {
  const Operation& op = step.op;
  if (op.Is(kSlices)) return std::vector{Slice(step)};
  if (IsStandard(op, kGathers) && op.HasAttr("axis")) return std::vector{Gather(step)};
  if (op.name() == "GatherElements") return GatherElements(step);
  if (op.name() == "TensorScatter") return TensorScatter(step);
  if (op.name() == "ScatterND") return ScatterToAll(step);
  return std::nullopt;
}

}  // namespace opexpand::decoders
