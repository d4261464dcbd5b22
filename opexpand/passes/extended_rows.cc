#include "opexpand/passes/extended_rows.h"

#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ops/queries.h"

namespace opexpand::inline internal::passes {
namespace {

using enum OpTrait;

// The coordinates of the nonzero elements of its input, with a row for each axis.
bool ListsPlaces(const Node* node) { return node != nullptr && node->op.traits().mask_input == 0; }

bool GathersAlongAxis(const Operation& op) { return op.Is(kGathers) && op.HasAttr("axis"); }

Dim SizeBefore(const Shape& shape, int64_t axis) {
  return Shape(Dims(shape.dims().begin(), shape.dims().begin() + axis)).element_count();
}

}  // namespace

SelectedAxis ExtendedRows::AxisOf(ValueId value) const {
  const std::optional<SelectedAxis> selected = counts_.AxisOf(value);
  if (!selected) Decline("it is no selection");
  return *selected;
}

Value ExtendedRows::Flat(Mask mask) {
  const Value source = e_.Cast(patch_.Read(mask.source), DType::kBool);
  const Value flat = e_.Reshape(source, {e_.SizeOf(source)});
  return mask.repeats == 1 ? flat : e_.MergeAxes(e_.Expand(AppendAxes(flat, 1), {1, mask.repeats}), 0);
}

Value ExtendedRows::Chosen(ValueId value) {
  const auto [mask, axis] = AxisOf(value);
  return AppendAxes(Flat(mask), ShapeOf(value).rank() - 1 - axis);
}

bool ExtendedRows::KeepsAll(const Node& node) const {
  if (node.op.Is(kIdentity)) return true;
  if (InputOr(node, 0) == kNoValue || node.outputs.size() != 1) return false;
  const bool may = node.op.Is(kOnlyReshapes) || node.op.Is(kOnlyRepeats) || counts_.AxisAndEndOf(node) ||
                   (node.op.Is(kKeepsSoleOperand) && !node.op.Is(kReduces) && node.inputs.size() == 1);
  return may && ProvablyEqual(ShapeOf(node.inputs[0]), ShapeOf(node.outputs[0]));
}

ValueId ExtendedRows::Before(ValueId value, bool reshapes) const {
  while (const Node* node = ProducerOf(patch_.graph(), value)) {
    if (!KeepsAll(*node) && !(reshapes && node->op.Is(kOnlyReshapes))) break;
    value = node->inputs[0];
  }
  return value;
}

ExtendedRows::Coordinate ExtendedRows::CoordinateIn(ValueId value) const {
  const ValueId column = Before(value, true);
  const Node* node = patch_.Producer(column);
  if (node == nullptr || node->inputs.empty() || !counts_.AxisOf(column)) return {};
  const bool is_whole = ListsPlaces(node) || node->op.Is(kPermutesAxes);
  const Node* found = ListsPlaces(node) ? node : patch_.Producer(Before(node->inputs[0], false));
  if (!ListsPlaces(found)) found = nullptr;
  const ValueId mask = found != nullptr ? found->inputs[0] : is_whole ? kNoValue : ListedMask(node->inputs[0]);
  if (mask == kNoValue || !ShapeOf(mask).has_rank()) return {};
  if (is_whole) return {ShapeOf(mask).rank() == 1 ? mask : kNoValue};

  // One of the coordinates, which lie along the axis that is not the selected one.
  const int64_t across = found != nullptr ? 0 : 1;
  if (!LeavesAxis(*node, 1 - across) ||
      !ProvablyEqual(ShapeOf(column).element_count(), ShapeOf(node->inputs[0])[1 - across])) {
    return {};
  }
  if (node->op.name() == "Split" && std::ssize(node->outputs) == ShapeOf(mask).rank()) {
    const auto is_one = [&](ValueId part) { return part != kNoValue && ShapeOf(part)[across].Is(1); };
    if (!std::ranges::all_of(node->outputs, is_one)) return {};
    return {mask, std::ranges::find(node->outputs, column) - node->outputs.begin()};
  }
  const bool picks = node->op.Is(kSlices) || node->op.Is(kGathers);
  const std::optional<Ints> first = picks ? counts_.TypeOf(node->inputs[1]).ints() : std::nullopt;
  if (!first || first->size() != 1 || first->front() < 0 || first->front() >= ShapeOf(mask).rank()) return {};
  return {mask, first->front()};
}

ValueId ExtendedRows::ListedMask(ValueId tuples) const {
  const Shape& shape = ShapeOf(tuples);
  const std::optional<SelectedAxis> selected = counts_.AxisOf(tuples);
  if (!selected || selected->axis != 0 || shape.rank() != 2) return kNoValue;
  const Node* node = patch_.Producer(Before(tuples, false));
  if (node != nullptr && node->op.Is(kPermutesAxes) && node->op.IntListOr("perm", {1, 0}) == Ints{1, 0}) {
    if (const Node* found = patch_.Producer(Before(node->inputs[0], false)); ListsPlaces(found))
      return found->inputs[0];
  }
  const bool is_joined = node != nullptr && node->op.Is(kJoins) && LeavesAxis(*node, 0);
  const ValueIds columns = is_joined ? node->inputs : ValueIds{tuples};
  if (!shape[1].Is(std::ssize(columns))) return kNoValue;
  const ValueId mask = CoordinateIn(columns[0]).mask;
  if (mask == kNoValue || ShapeOf(mask).rank() != std::ssize(columns)) return kNoValue;
  for (int64_t axis = 0; axis < std::ssize(columns); ++axis) {
    const Coordinate coordinate = CoordinateIn(columns[axis]);
    if (coordinate.mask != mask || coordinate.axis != axis) return kNoValue;
  }
  return mask;
}

Value ExtendedRows::RowsOf(Value x, ValueId mask) {
  if (mask == kNoValue || !ShapeOf(mask).has_rank()) return {};
  const Shape& shape = patch_.graph().value(mask).abstract.shape;
  if (shape.rank() == 0 || shape.rank() > x.rank()) return {};
  for (const int64_t axis : AxisRange(0, shape.rank())) {
    if (!ProvablyEqual(x.dim(axis), shape[axis])) return {};
  }
  return e_.MergeAxes(x, 0, shape.rank());
}

Value ExtendedRows::RepeatedElement(ValueId value) {
  const Node* node = patch_.Producer(value);
  for (; node != nullptr && (node->op.Is(kOnlyReshapes) || node->op.Is(kOnlyExpands)); node = patch_.Producer(value)) {
    value = node->inputs[0];
  }
  if (ShapeOf(value).element_count().Is(1)) return e_.Reshape(patch_.Read(value), {});
  if (node == nullptr || !node->op.Is(kFills)) return {};
  return node->op.HasAttr("value") ? e_.Constant(node->op.TensorAttr("value").Reshaped({}))
                                   : e_.Cast(0, DType::kFloat32);
}

Value ExtendedRows::Of(ValueId value, int depth) {
  constexpr int kDeepest = 128;
  if (depth > kDeepest) Decline("it is too far from its selection");
  AxisOf(value);
  value = Before(value, false);
  if (const auto known = extended_.find(value); known != extended_.end()) return known->second;
  const Node& node = *ProducerOf(patch_.graph(), value);
  if (node.op.effect() != Effect::kPure) Decline("it is not pure");
  return extended_[value] = Build(node, value, depth + 1);
}

Value ExtendedRows::Build(const Node& node, ValueId result, int depth) {
  if (node.op.traits().mask_input) return ListsPlaces(&node) ? Places(node) : Compressed(node);
  if (node.op.Is(kOnlyReshapes) || node.op.Is(kOnlyExpands) || node.op.Is(kFills)) return Resized(node, depth);
  if (node.op.Is(kElementwise)) return Mapped(node, depth);
  if (node.op.Is(kGathers) && counts_.AxisOf(node.inputs[1])) return LookedUp(node, depth);
  return AlongOtherAxes(node, result, depth);
}

Value ExtendedRows::Places(const Node& node) {
  const Value mask = patch_.Read(node.inputs[0]);
  if (mask.rank() == 0) Decline("the mask is a scalar");
  Values coordinates;
  for (const int64_t axis : AxisRange(0, mask.rank())) {
    coordinates.push_back(e_.Reshape(e_.Expand(PositionsAlong(mask, axis), e_.ShapeOf(mask)), {1, e_.SizeOf(mask)}));
  }
  return e_.Concat(coordinates, 0);
}

Value ExtendedRows::Compressed(const Node& node) {
  const Value data = patch_.Read(node.inputs[0]);
  const Value x = node.op.HasAttr("axis") ? data : e_.MergeAxes(data, 0);
  if (!ProvablyEqual(x.dim(node.op.IntOr("axis", 0)), patch_.Read(node.inputs[1]).dim(0))) {
    Decline("the mask has another size than the data");
  }
  return x;
}

Value ExtendedRows::Resized(const Node& node, int depth) {
  const Shape& shape = ShapeOf(node.outputs[0]);
  const SelectedAxis selected = AxisOf(node.outputs[0]);
  const bool reshapes = node.op.Is(kOnlyReshapes);
  const Value element = RepeatedElement(node.outputs[0]);
  const std::optional<SelectedAxis> before = element.present() ? std::nullopt : counts_.AxisOf(node.inputs[0]);
  const Value x = element.present() ? element : before ? Of(node.inputs[0], depth) : patch_.Read(node.inputs[0]);
  const bool expands = element.present() || !reshapes;
  const Shape from = element.present() ? Shape::Scalar() : ShapeOf(node.inputs[0]);
  const auto aligned = [&](int64_t axis) {
    return shape.rank() - axis <= from.rank() ? from[axis - shape.rank()] : Dim(1);
  };
  const bool keeps_entries = expands
                                 ? ProvablyEqual(aligned(selected.axis), before ? shape[selected.axis] : Dim(1))
                                 : before && before->mask.source == selected.mask.source &&
                                       ProvablyEqual(SizeBefore(from, before->axis), SizeBefore(shape, selected.axis));
  if (!keeps_entries) Decline("it mixes the entries of the selection");

  IntList sizes;
  for (const int64_t axis : AxisRange(0, shape.rank())) {
    if (axis == selected.axis) {
      sizes += {Flat(selected.mask).size(0)};
    } else if (shape[axis].is_static()) {
      sizes += {shape[axis].size()};
    } else if (ProvablyEqual(aligned(axis), shape[axis])) {
      sizes += {x.size(axis - shape.rank())};
    } else {
      Decline("the size of axis {} is not known", axis);
    }
  }
  return expands ? e_.Expand(x, sizes) : e_.Reshape(x, sizes);
}

Value ExtendedRows::Mapped(const Node& node, int depth) {
  const Shape& shape = ShapeOf(node.outputs[0]);
  const int64_t from_end = AxisOf(node.outputs[0]).axis - shape.rank();
  Values inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const bool is_data = input != kNoValue && (i == 0 || node.op.Is(kBroadcasts));
    const bool has_entries = is_data && ShapeOf(input).rank() >= -from_end && !ShapeOf(input)[from_end].Is(1);
    if (input != kNoValue && !is_data && !ShapeOf(input).element_count().Is(1))
      Decline("it has a parameter for each entry");
    if (has_entries && !ProvablyEqual(ShapeOf(input)[from_end], shape[from_end])) Decline("it has two masks");
    inputs.push_back(has_entries ? Of(input, depth) : patch_.Read(input));
    if (has_entries && IsInteger(inputs.back().dtype()) && !MayBeAnyInteger(node.op, i)) {
      Decline("it may fail on an entry that is not selected");
    }
  }
  if (node.outputs.size() != 1) Decline("it has several results");
  return e_.Emit(node.op, IntList(inputs).items, {}, 1)[0];
}

Value ExtendedRows::LookedUp(const Node& node, int depth) {
  const ValueId indices = node.inputs[1];
  const Value table = patch_.Read(node.inputs[0]);
  const bool by_tuples = !GathersAlongAxis(node.op);
  if (by_tuples && (node.op.Flag("batch_dims") || !ShapeOf(indices)[-1].is_static()))
    Decline("its tuples are not plain");
  const int64_t first = by_tuples ? 0 : NormalizeAxis(node.op.Int("axis"), table.rank());
  if (by_tuples) {
    if (const Value rows = RowsOf(table, ListedMask(indices)); rows.present()) return rows;
  } else if (const ValueId mask = ShapeOf(indices).rank() == 1 ? CoordinateIn(indices).mask : kNoValue;
             mask != kNoValue && ShapeOf(mask).rank() == 1 &&
             ProvablyEqual(patch_.Read(mask).dim(0), table.dim(first))) {
    return table;
  }
  for (const int64_t axis : AxisRange(first, first + (by_tuples ? ShapeOf(indices)[-1].size() : 1))) {
    if (table.dim(axis).MayBe(0)) Decline("its table may be empty");
  }
  // An index that is not selected may be out of range, as the label that stands for padding is.
  const Values inputs = {table, Select(Chosen(indices), Of(indices, depth), 0)};
  return e_.Emit(node.op, IntList(inputs).items, {}, 1)[0];
}

bool ExtendedRows::LeavesAxis(const Node& node, int64_t axis) const {
  const int64_t rank = ShapeOf(node.inputs[0]).rank();
  const auto omits = [&](size_t input) {
    const bool is_given = InputOr(node, input) != kNoValue;
    const std::optional<Ints> axes = is_given ? counts_.TypeOf(node.inputs[input]).ints() : std::nullopt;
    return axes && !axes->empty() && std::ranges::count(NormalizeAxes(*axes, rank), axis) == 0;
  };
  if (node.op.Is(kReduces)) return omits(1);
  if (node.op.Is(kSlices)) return omits(3);
  if (node.op.Is(kMultipliesMatrices)) {
    const bool has_bias = InputOr(node, 2) != kNoValue;
    return axis < rank - 1 && ShapeOf(node.inputs[1]).rank() <= 2 && node.op.IntOr("transA", 0) == 0 &&
           (!has_bias || ShapeOf(node.inputs[2]).rank() < 2);
  }
  if (node.op.Is(kAlongLastAxes)) {
    const auto is_per_column = [&](ValueId input) { return input == kNoValue || ShapeOf(input).rank() < rank - axis; };
    return axis < NormalizeAxis(node.op.Int("axis"), rank) &&
           std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_per_column);
  }
  if (!node.op.Is(kAlongAxis) && !GathersAlongAxis(node.op)) return node.op.Is(kPermutesAxes);
  const int64_t along = NormalizeAxis(node.op.Int("axis"), rank);
  return node.op.IntOr("flatten", 0) != 0 ? axis < along : axis != along;
}

Value ExtendedRows::AlongOtherAxes(const Node& node, ValueId result, int depth) {
  const SelectedAxis selected = AxisOf(InputOr(node, 0));
  if (!LeavesAxis(node, selected.axis) || AxisOf(result).mask != selected.mask)
    Decline("it mixes the entries of the selection");
  Values inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_data = i == 0 || node.op.signature().InputAt(i)->arity == Arity::kVariadic;
    if (is_data && AxisOf(node.inputs[i]) != selected) {
      Decline("it has two masks");
    }
    inputs.push_back(is_data ? Of(node.inputs[i], depth) : patch_.Read(node.inputs[i]));
  }
  const Values outputs = e_.Emit(node.op, IntList(inputs).items, {}, node.outputs.size());
  return outputs[std::ranges::find(node.outputs, result) - node.outputs.begin()];
}

}  // namespace opexpand::inline internal::passes
