// Batches the ops that reshape, reorder, repeat, cut and pick.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ops/queries.h"
#include "opexpand/surgery/batch_rules.h"

namespace opexpand::batching {
namespace {

using enum OpTrait;

RowsList Unchanged(const Step& step) { return {step.inputs[0]}; }

RowsList ShapeOfRow(const Step& step) {
  const Value shape = step.batch.RowShape(step.inputs[0]);
  return {{step.e.Slice(shape, 0, step.op.IntOr("start", 0), step.op.IntOr("end", Emitter::kEnd)), step.OutputRow()}};
}

// No element moves if the result has a place with as many elements before it as the batch has now.
RowsList FixedReshape(const Step& step) {
  const Rows& x = step.inputs[0];
  const Ints from = x.row.sizes();
  const Ints to = step.OutputRow().sizes();
  const int64_t outer = ElementCount(std::span(from).first(*x.place));
  for (size_t place = 0; place <= to.size(); ++place) {
    if (ElementCount(std::span(to).first(place)) == outer) {
      return {step.batch.Viewed(x.value, step.OutputRow(), static_cast<int64_t>(place))};
    }
  }
  return {step.batch.Viewed(step.batch.Apart(x, 0), step.OutputRow(), 0)};
}

// A list with an entry for each axis, in which that of one axis is multiplied by the number of rows.
Value Scaled(const Step& step, Value list, int64_t length, int64_t index) {
  IntList factors = Ints(length, 1);
  factors.items[index] = step.batch.size();
  return list * step.e.List(factors);
}

// With the rows in front, a size of 0 or -1 still means the right thing, wherever it is.
RowsList Reshape(const Step& step) {
  const Shape& result = step.OutputRow();
  Value shape = step.Shared(1);
  if (result.rank() == 0) {
    shape = step.e.List({step.batch.size()});
  } else {
    const std::optional<Dims>& sizes = step.call.Input(1).elements;
    const Dim first = sizes ? sizes->front() : Dim::AnyInteger();
    if (first.max() > 0) shape = Scaled(step, shape, result.rank(), 0);
    if (first.max() > 0 && first.min() < 0) shape = step.e.Max(shape, -1);
  }
  return {{step.Again({{0, step.batch.Merged(step.inputs[0], 0)}, {1, shape}})[0], result, 0}};
}

RowsList Squeeze(const Step& step) {
  const Rows& x = step.inputs[0];
  Ints axes = step.Has(1) ? NormalizeAxes(step.FixedInts(1), x.rank()) : Ints();
  if (axes.empty()) {
    std::ranges::copy_if(AxisRange(0, x.rank()), std::back_inserter(axes), [&](int64_t i) { return x.row[i].Is(1); });
  }
  const Frame frame = Frame::Avoiding(x, axes);
  return step.Results(frame.Without(axes), step.e.Squeeze(frame.Of(step.batch, x), frame.Axes(axes)));
}

RowsList Unsqueeze(const Step& step) {
  const Rows& x = step.inputs[0];
  Ints axes = NormalizeAxes(step.FixedInts(1), step.OutputRow().rank());
  std::ranges::sort(axes);
  int64_t place = *x.place;
  for (const int64_t axis : axes) place += axis <= place ? 1 : 0;
  return {{step.e.Unsqueeze(x.value, axes), step.OutputRow(), place}};
}

RowsList OnlyReshapes(const Step& step) {
  for (size_t i = 1; i < step.inputs.size(); ++i) step.Shared(i);
  if (step.inputs[0].row.is_static() && step.OutputRow().is_static()) return FixedReshape(step);
  if (step.op.name() == "Reshape") return Reshape(step);
  if (step.op.name() == "Squeeze") return Squeeze(step);
  if (step.op.name() == "Unsqueeze") return Unsqueeze(step);
  Decline("its shapes are not fixed");
}

RowsList Transpose(const Step& step) {
  const Rows& x = step.inputs[0];
  const Ints axes = AxisRange(0, x.rank());
  Ints order = step.op.IntListOr("perm", Ints(axes.rbegin(), axes.rend()));
  if (x.place == x.rank()) order.push_back(x.rank());
  return {{step.e.Transpose(x.value, order), step.OutputRow(), std::ranges::find(order, *x.place) - order.begin()}};
}

// Expand and Tile. Input 1 has an entry for each of the last axes, and a 1 there leaves an axis as it is.
RowsList Repeat(const Step& step) {
  Emitter& e = step.e;
  const Shape& result = step.OutputRow();
  const Value given = step.Shared(1);
  const Value list = e.List(IntList(Ints(result.rank() - step.inputs[1].row[0].size(), 1)) + given);
  const Rows x = step.batch.Raised(step.inputs[0], result.rank());
  const int64_t place = *x.place;
  const Frame frame = {place, place == x.rank() || !ProvablyEqual(x.row[place], result[place])};
  const Value spared = e.List({e.Slice(list, 0, 0, place), 1, e.Slice(list, 0, frame.apart ? place : place + 1)});
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, x)}, {1, spared}}));
}

// Slice and Pad: input 3 lists the axes, of which the op changes only `changed`.
RowsList OnListedAxes(const Step& step, const Ints& axes, const Ints& changed) {
  const Frame frame = Frame::Avoiding(step.inputs[0], changed);
  std::map<size_t, Value> inputs = {{0, frame.Of(step.batch, step.inputs[0])}};
  if (frame.apart) inputs[3] = step.e.List(frame.Axes(axes));
  return step.Results(frame, step.Again(inputs));
}

RowsList Slice(const Step& step) {
  const Ints axes = step.Has(3) ? NormalizeAxes(step.FixedInts(3), step.inputs[0].rank())
                                : AxisRange(0, step.inputs[1].row.element_count().size());
  return OnListedAxes(step, axes, axes);
}

RowsList Pad(const Step& step) {
  const int64_t rank = step.inputs[0].rank();
  const Ints axes = step.Has(3) ? NormalizeAxes(step.FixedInts(3), rank) : AxisRange(0, rank);
  const std::optional<Dims>& pads = step.call.Input(1).elements;
  Ints padded;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!pads || !pads->at(i).Is(0) || !pads->at(axes.size() + i).Is(0)) padded.push_back(axes[i]);
  }
  return OnListedAxes(step, axes, padded);
}

// GatherND can look up each row in a table of its own.
Value GatherByTuples(Emitter& e, const Op& op) {
  const Value data = op.Input(0);
  const Value indices = e.Cast(op.Input(1), DType::kInt64);
  const int64_t axis = NormalizeAxis(op.Int("axis"), data.rank());
  const Value picked = e.Emit("GatherND", {e.MoveAxis(data, axis, 0), AppendAxes(indices, 1)});
  Ints order = AxisRange(0, picked.rank());
  std::rotate(order.begin(), order.begin() + indices.rank(), order.begin() + indices.rank() + axis);
  return e.Transpose(picked, order);
}

RowsList Gather(const Step& step) {
  const Rows& data = step.inputs[0];
  const Rows& indices = step.inputs[1];
  const int64_t axis = step.Axis(step.op.Int("axis"));
  if (data.varies() && indices.varies()) return step.through(GatherByTuples);
  if (indices.varies()) {
    return step.Results({axis + *indices.place, indices.place == indices.rank()}, step.Again({{1, indices.value}}));
  }
  Frame frame = Frame::Avoiding(data, {axis});
  const Values picked = step.Again({{0, frame.Of(step.batch, data)}}, {{"axis", frame.Axis(axis)}});
  if (frame.place > axis) frame.place += indices.rank() - 1;
  return step.Results(frame, picked);
}

// GatherElements and ScatterElements, whose indices may cover only a corner of the data.
RowsList ByElements(const Step& step) {
  const int64_t axis = step.Axis(step.op.Int("axis"));
  Frame frame = Frame::Avoiding(Largest(step.inputs), {axis});
  frame.apart = frame.apart || !ProvablyEqual(step.inputs[0].row[frame.place], step.inputs[1].row[frame.place]);
  std::map<size_t, Value> changed;
  for (size_t i = 0; i < step.inputs.size(); ++i) changed[i] = frame.Of(step.batch, step.inputs[i]);
  return step.Results(frame, step.Again(changed, {{"axis", frame.Axis(axis)}}));
}

RowsList GatherND(const Step& step) {
  const Rows& data = step.inputs[0];
  const Rows& indices = step.inputs[1];
  const int64_t batch_dims = step.op.Int("batch_dims");
  if (!data.varies() && batch_dims == 0) {
    const Frame frame = Frame::Before(indices, indices.rank() - 1);
    return step.Results(frame, step.Again({{1, frame.Of(step.batch, indices)}}));
  }
  const Frame frame = {0, true};
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, data)}, {1, frame.Of(step.batch, indices)}},
                                        {{"batch_dims", batch_dims + 1}}));
}

// Each tuple of indices starts with the number of its row.
RowsList ScatterND(const Step& step) {
  Emitter& e = step.e;
  const Frame frame = {0, true};
  const Value indices = frame.Of(step.batch, step.inputs[1]);
  const Value rows = e.Expand(Iota(e, step.batch.size(), step.inputs[1].rank()), {e.ShapeOf(indices, 0, -1), 1});
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, step.inputs[0])},
                                         {1, e.Concat({rows, indices}, -1)},
                                         {2, frame.Of(step.batch, step.inputs[2])}}));
}

// It keeps axis 0 if that has a scale of 1, and its coordinates are not shifted.
RowsList Resize(const Step& step) {
  const Rows& x = step.inputs[0];
  std::map<size_t, Value> changed = {{0, step.batch.Merged(x, 0)}};
  const Ints axes = NormalizeAxes(step.op.IntListOr("axes", AxisRange(0, x.rank())), x.rank());
  const int64_t index = std::ranges::find(axes, 0) - axes.begin();
  if (index < std::ssize(axes)) {
    const bool has_sizes = step.Has(3) && !step.inputs[3].row.element_count().Is(0);
    const Tensor scales = has_sizes ? Tensor() : step.call.Input(2).constant;
    const bool keeps_size = has_sizes ? step.op.String("keep_aspect_ratio_policy") == "stretch" &&
                                            ProvablyEqual(x.row[0], step.OutputRow()[0])
                                      : scales && scales.DoubleAt(index) == 1;
    if (!keeps_size || step.op.String("coordinate_transformation_mode").starts_with("tf_")) {
      Decline("it may resize its first axis");
    }
    if (has_sizes) changed[3] = Scaled(step, step.Shared(3), std::ssize(axes), index);
  }
  return step.Results({}, step.Again(changed));
}

}  // namespace

BatchRule MovementRule(const Operation& op) {
  static const std::map<std::string_view, BatchRule> kRules = {
      {"Expand", Repeat},       {"Gather", Gather},    {"GatherElements", ByElements},
      {"GatherND", GatherND},   {"Pad", Pad},          {"Resize", Resize},
      {"ScatterND", ScatterND}, {"Shape", ShapeOfRow}, {"ScatterElements", ByElements},
      {"Tile", Repeat},
  };
  if (const auto found = kRules.find(op.name()); found != kRules.end()) return found->second;
  if (op.Is(kIdentity)) return Unchanged;
  if (op.Is(kOnlyReshapes)) return OnlyReshapes;
  if (op.Is(kPermutesAxes)) return Transpose;
  return op.Is(kSlices) ? Slice : nullptr;
}

}  // namespace opexpand::batching
