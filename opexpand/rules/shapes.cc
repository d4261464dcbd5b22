// Ops that read, change or broadcast a shape, and those that make a tensor from one.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/axis_formulas.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

Value Squeeze(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Value sizes = e.ShapeOf(x);
  if (op.Has(1) && !op.Input(1).abstract().ints()) return e.Reshape(x, WithoutAxes(e, sizes, op.Input(1)));
  const Ints axes = op.Has(1) ? NormalizeAxes(op.Input(1).ints(), x.rank()) : Ints{};
  IntList kept;
  for (const int64_t axis : AxisRange(0, x.rank())) {
    const Dim& dim = x.dim(axis);
    if (axes.empty() && dim.MayBe(1) && !dim.is_static()) return e.Reshape(x, e.Emit("Compress", {sizes, sizes != 1}));
    const bool dropped = axes.empty() ? dim.Is(1) : std::ranges::count(axes, axis) > 0;

    if (!dropped) kept += e.ShapeOf(x, axis, axis + 1);
  }
  return e.Reshape(x, kept);
}

Value Unsqueeze(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  if (!op.Input(1).abstract().ints()) {
    const Value is_old = e.Cast(!AxisMask(e, op.Input(1), x.rank() + op.Input(1).static_size(0)), DType::kInt64);
    return e.Reshape(x, e.Gather(e.List({1, e.ShapeOf(x)}), e.CumSum(is_old, 0) * is_old));
  }
  const int64_t rank = x.rank() + std::ssize(op.Input(1).ints());
  const Ints axes = NormalizeAxes(op.Input(1).ints(), rank);
  IntList sizes;
  for (int64_t axis = 0, old = 0; axis < rank; ++axis) {
    const bool is_new = std::ranges::count(axes, axis) > 0;
    sizes += is_new ? IntList{1} : IntList(e.ShapeOf(x, old, old + 1));
    old += is_new ? 0 : 1;
  }
  return e.Reshape(x, sizes);
}

Value Flatten(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t axis = op.Int("axis") == x.rank() ? x.rank() : NormalizeAxis(op.Int("axis"), x.rank());
  return e.Reshape(x, {e.SizeOf(x, 0, axis), e.SizeOf(x, axis)});
}

// Before opset 14 a size of 0 means "copy". An empty tensor has no elements to keep, so any will do.
Value ReshapeToEmpty(Emitter& e, const Op& op) {
  const std::optional<Dims>& sizes = op.Input(1).abstract().elements;
  const bool has_zero = sizes && std::ranges::any_of(*sizes, [](const Dim& size) { return size.Is(0); });
  if (!op.Flag("allowzero") || !has_zero) Decline("no size is known to be 0");
  return e.Full(op.Input(1), 0, op.Input(0).dtype());
}

// A -1 can say the only size that may be 0.
Value ReshapeWithOpenSize(Emitter& e, const Op& op) {
  const Dims sizes = op.Input(1).abstract().elements.value_or(Dims());
  const auto may_vanish = [](const Dim& size) { return size.min() <= 0; };
  if (!op.Flag("allowzero") || std::ranges::count_if(sizes, may_vanish) != 1) Decline("not just one size may be 0");
  IntList list;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    list += may_vanish(sizes[axis]) ? IntList{-1} : IntList(e.Slice(op.Input(1), 0, axis, axis + 1));
  }
  return e.Reshape(op.Input(0), list);
}

// All elements go on the first axis, and Expand empties each axis whose size is 0. Then "copy" is right there.
Value ReshapeFromAgreeingZeros(Emitter& e, const Op& op) {
  if (!op.Flag("allowzero") || op.Flag("zeros_agree")) Decline("a size of 0 may copy already");
  const Value sizes = op.Input(1);
  const Dims known = sizes.abstract().elements.value_or(Dims{Dim::AnyInteger()});
  const bool may_be_open = std::ranges::any_of(known, [](const Dim& size) { return size.min() < 0; });
  const Value column_sizes = e.Slice(e.List({-1, e.Full(e.ShapeOf(sizes), 1, DType::kInt64)}), 0, 0, sizes.size(0));
  const Value column = e.Emit("Reshape", {op.Input(0), column_sizes});
  const Value emptied = e.Expand(column, e.Min(may_be_open ? e.Abs(sizes) : sizes, 1));
  return e.Emit("Reshape", {emptied, sizes}, {{"allowzero", 1}, {"zeros_agree", 1}});
}

Value PartOfShape(Emitter& e, const Op& op) {
  if (op.attributes().empty()) Decline("it is the whole shape already");
  return e.Slice(e.Emit("Shape", {op.Input(0)}), 0, op.Int("start"), op.IntOr("end", Emitter::kEnd));
}

void AddReshapingRules(RuleRegistry& rules) {
  rules.Add("Squeeze", "reshape", Squeeze)
      .Sample("(T[n,1,3,1] x) => (y) <int64[2] axes = {-1, 1}> { y = Squeeze(x, axes) }")
      .Sample("(T[n,1,3] x) => (y) { y = Squeeze(x) }")
      .Sample("# axes = [-2]\n(T[n,1,3] x, int64[1] axes) => (y) { y = Squeeze(x, axes) }");
  rules.Add("Unsqueeze", "reshape", Unsqueeze)
      .Sample("(T[n,3] x) => (y) <int64[2] axes = {-1, 0}> { y = Unsqueeze(x, axes) }")
      .Sample("# axes = [-2, 0]\n(T[n,3] x, int64[2] axes) => (y) { y = Unsqueeze(x, axes) }");
  rules.Add("Flatten", "reshape", Flatten)
      .Sample("(T[n,2,3] x) => (y) { y = Flatten<axis = -1>(x) }")
      .Sample("(T[n,3] x) => (y) { y = Flatten<axis = 0>(x) }");
  rules.Add("Reshape", "empty", ReshapeToEmpty)
      .Sample("(T[2,0,3] x) => (y) <int64[2] shape = {5, 0}> { y = Reshape<allowzero = 1>(x, shape) }");
  rules.Add("Reshape", "open-size", ReshapeWithOpenSize).KeepsOp().Sample(R"((T[2,n] x) => (y) <int64[1] two = {2}> {
        n = Shape<start = 1>(x) shape = Concat<axis = 0>(n, two) y = Reshape<allowzero = 1>(x, shape) })");
  rules.Add("Reshape", "agreeing-zeros", ReshapeFromAgreeingZeros).KeepsOp();

  rules.Add("Shape", "slice", PartOfShape).Sample("(T[2,n,3] x) => (y) { y = Shape<start = 1, end = -1>(x) }");

  rules.Add("Size", "product", [](Emitter& e, const Op& op) {
    const Value x = op.Input(0);
    return x.shape().has_rank() ? e.SizeOf(x) : e.ReduceProd(e.Emit("Shape", {x}), {0}, false);
  });
}

// Expand is two-way, so the size 1 keeps the input's, as -1 does here.
Value BroadcastTo(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const std::optional<Dims>& sizes = op.Input(1).abstract().elements;
  if (!sizes) return e.Expand(x, e.Abs(op.Input(1)));

  const bool keeps_any = std::ranges::any_of(*sizes, [](const Dim& size) { return size.min() < 0; });
  return e.Expand(x, keeps_any ? e.Max(op.Input(1), -op.Input(1)) : op.Input(1));
}

Value Tile(Emitter& e, const Op& op) {
  Value x = op.Input(0);
  const int64_t rank = x.rank();

  for (const int64_t axis : AxisRange(0, rank)) {
    const Value copies = e.Gather(op.Input(1), axis);
    if (copies.is_constant() && copies.number() == 1) continue;
    x = e.MergeAxes(e.Expand(e.Unsqueeze(x, {axis}), IntList{copies} + Ints(rank - axis, 1)), axis, axis + 2);
  }
  return x;
}

Value ExpandByTiling(Emitter& e, const Op& op) {
  const int64_t listed = op.Input(1).static_size(0);
  const int64_t rank = std::max(op.Input(0).rank(), Shape::OfRank(listed).rank());
  const Value sizes = e.List(IntList(Ints(rank - op.Input(0).rank(), 1)) + e.ShapeOf(op.Input(0)));
  const Value wanted = e.List(IntList(Ints(rank - listed, 1)) + op.Input(1));
  return e.Emit("Tile", {e.Reshape(op.Input(0), sizes), e.Where(sizes == 1, wanted, 1)});
}

void AddBroadcastingRules(RuleRegistry& rules) {
  rules.Declare("opexpand.BroadcastTo")
      .Input("x")
      .Input("shape", "S")
      .Output("y")
      .Types("S", {DType::kInt64})
      .Traits({OpTrait::kOnlyExpands})
      .ShapeInputs({1});
  rules.Add("opexpand.BroadcastTo", "expand", BroadcastTo)
      .Sample(
          "# x = [[1], [0]]\n# y = [[[1, 1, 1], [0, 0, 0]]]\n"
          "(T[2,1] x) => (y) <int64[3] shape = {1, -1, 3}> { y = opexpand.BroadcastTo(x, shape) }");
  rules.Add("Tile", "expand", Tile)
      .Sample("(T[n,2,3] x) => (y) <int64[3] repeats = {2, 1, 3}> { y = Tile(x, repeats) }")
      .Sample("# repeats = [3, 2]\n(T[n,2] x, int64[2] repeats) => (y) { y = Tile(x, repeats) }");
  rules.Add("Expand", "tile", ExpandByTiling)
      .Sample("(T[n,1] x) => (y) <int64[3] shape = {2, 1, 3}> { y = Expand(x, shape) }");
}

// How far each element of the last two axes lies above the main diagonal.
Value Diagonals(Value x) { return PositionsAlong(x, -1) - PositionsAlong(x, -2); }

Value OneHot(Emitter& e, const Op& op) {
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank() + 1);
  const Value depth = AtLeast(AsScalar(op.Input(1)), 0, "depth");
  const Value hot = e.Unsqueeze(FromStart(op.Input(0), depth), {axis}) == Iota(e, depth, op.Input(0).rank() - axis);
  return e.Gather(op.Input(2), e.Cast(hot, DType::kInt32));
}

Value ConstantOfShape(Emitter& e, const Op& op) {
  if (!op.HasAttr("value")) return e.Full(op.Input(0), 0, DType::kFloat32);
  return e.Expand(e.Constant(op.TensorAttr("value").Reshaped({})), op.Input(0));
}

Value EyeLike(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 2);
  return e.Cast(Diagonals(x) == op.Int("k"), op.HasAttr("dtype") ? op.DTypeAttr("dtype") : x.dtype());
}

Value Trilu(Emitter&, const Op& op) {
  const Value x = op.Input(0);
  const Operand k = op.Has(1) ? Operand(AsScalar(op.Input(1))) : 0;
  return Select(op.Flag("upper") ? Diagonals(x) >= k : Diagonals(x) <= k, x, 0);
}

Value Range(Emitter& e, const Op& op) {
  const Value start = op.Input(0);
  const Value delta = op.Input(2);
  if (!IsFloat(start.dtype())) Decline("it counts in integers already");
  return start + e.CastLike(Iota(e, e.Ceil((op.Input(1) - start) / delta)), start) * delta;
}

void AddGeneratingRules(RuleRegistry& rules) {
  rules.Add("ConstantOfShape", "expand", ConstantOfShape)
      .Sample("# shape = [2, 3]\n(int64[2] shape) => (y) { y = ConstantOfShape<value = int32[1] {7}>(shape) }");

  rules.Add("EyeLike", "diagonal", EyeLike).Sample("(T[n,4] x) => (y) { y = EyeLike<k = 1>(x) }");

  rules.Add("Trilu", "mask", Trilu)
      .Sample("(T[2,n,4] x) => (y) { y = Trilu(x) }")
      .Sample("# k = -1\n(T[n,4] x, int64 k) => (y) { y = Trilu<upper = 0>(x, k) }");

  rules.Add("OneHot", "compare", OneHot)
      .Sample(
          "# i = [[0, -1], [2, 9]]\n(int64[2,2] i, T[2] values) => (y) <int64 depth = {3}> {"
          " y = OneHot<axis = 1>(i, depth, values) }");

  rules.Add("Range", "counted", Range)
      .ComputeInFloat32()
      .Sample("# a = 9\n# b = 2\n# step = -2\n(T a, T b, T step) => (y) { y = Range(a, b, step) }");
}

}  // namespace

void AddShapeRules(RuleRegistry& rules) {
  AddReshapingRules(rules);
  AddBroadcastingRules(rules);
  AddGeneratingRules(rules);
}

}  // namespace opexpand::inline internal
