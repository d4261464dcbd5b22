// Pools over sliding windows and whole images, and MaxPool's inverse.
#include <algorithm>

#include "opexpand/infer/window.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

Window PoolWindow(const Op& op) {
  Window window = Window::Of(op, op.IntList("kernel_shape"));
  InputOfRank(op, 0, window.rank() + 2);
  return window;
}

// The padding after the input with which rounding down gives the window's count. Under ceil_mode it is up to
// stride - 1 longer, but never holds a whole window.
Dim PaddingAfter(const Window& window, int64_t axis, const Dim& size) {
  const auto [before, after] = window.Padding(axis, size);
  if (!window.ceil_mode || window.auto_pad == AutoPad::kSameUpper || window.auto_pad == AutoPad::kSameLower) {
    return after;
  }
  const int64_t stride = window.strides[axis];
  if (!size.is_static()) return Min(after + (stride - 1), window.Extent(axis) - 1);
  return Max((window.OutputSize(axis, size) - 1) * stride + window.Extent(axis) - before - size, 0);
}

// The same windows without ceil_mode, and without auto_pad unless the padding depends on a dynamic size.
Attributes PlainWindow(const Op& op, const Window& window) {
  Attributes plain = {{"kernel_shape", window.kernel}, {"strides", window.strides}, {"dilations", window.dilations}};
  Ints pads(2 * window.rank());
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Dim& size = op.Input(0).dim(axis + 2);
    const Dim before = window.Padding(axis, size).first;
    const Dim after = PaddingAfter(window, axis, size);
    if (!before.is_static() || !after.is_static()) return plain.Set("auto_pad", op.String("auto_pad"));
    pads[axis] = before.size();
    pads[axis + window.rank()] = after.size();
  }
  return plain.Set("pads", pads);
}

// The positions that the windows read along one axis, as [windows, kernel]. The padding lies outside [0, size).
Value TapPositions(Emitter& e, const Window& window, int64_t axis, Value size) {
  const int64_t stride = window.strides[axis];
  const int64_t extent = window.Extent(axis);
  Value before = e.Cast(window.pads[axis], DType::kInt64);
  Value count;
  if (window.auto_pad == AutoPad::kSameUpper || window.auto_pad == AutoPad::kSameLower) {
    count = (size + (stride - 1)) / stride;
    before = (e.Max((count - 1) * stride + extent - size, 0) + (window.auto_pad == AutoPad::kSameLower ? 1 : 0)) / 2;
  } else {
    count = (size + before + (PaddingAfter(window, axis, Dim()).size() - extent + stride)) / stride;
  }
  return e.Unsqueeze(Iota(e, count) * stride - before, {1}) + Iota(e, window.kernel[axis]) * window.dilations[axis];
}

// A depthwise convolution with ones. An unknown number of channels joins the batch instead.
Value WindowSums(Emitter& e, const Op& op, const Window& window, Value x) {
  const bool depthwise = x.dim(1).is_static() && !x.dim(1).Is(0);
  const int64_t groups = depthwise ? x.static_size(1) : 1;
  const Value ones = e.Full(IntList{groups, 1} + window.kernel, 1, x.dtype());
  const Value planes = depthwise ? x : e.ReshapeAxes(x, 0, 2, {e.SizeOf(x, 0, 2), 1});
  const Value sums = e.Emit("Conv", {planes, ones}, PlainWindow(op, window).Set("group", groups));
  return depthwise ? sums : e.ReshapeAxes(sums, 0, 2, e.ShapeOf(x, 0, 2));
}

// The number of elements in a window is a product of one count for each axis.
Values AveragePool(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Window window = PoolWindow(op);
  const bool count_padding = op.Flag("count_include_pad");
  Value y = WindowSums(e, op, window, x);
  double whole_windows = 1;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const auto [before, after] = window.Padding(axis, x.dim(axis + 2));
    const Dim reach = PaddingAfter(window, axis, x.dim(axis + 2));
    if (count_padding ? op.Flag("count_overhang") || reach.max() <= after.max() : before.Is(0) && reach.Is(0)) {
      whole_windows *= window.kernel[axis];
      continue;
    }
    const Value size = x.size(axis + 2);
    const Value taps = TapPositions(e, window, axis, size);
    const Value counted = count_padding ? taps < size + after.size() : IsInside(taps, size);
    y = y / AlongAxis(e.Max(e.ReduceSum(e.CastLike(counted, x), {1}, false), 1), axis + 2, x.rank());
  }
  return y / whole_windows;
}

// Exporters write no dilations, and mean what ONNX Runtime does. With them, nothing says which of the two is meant.
Values UnambiguousAveragePool(Emitter& e, const Op& op) {
  const Window window = PoolWindow(op);
  for (int64_t axis = 0; op.Flag("count_include_pad") && axis < window.rank(); ++axis) {
    const Dim& size = op.Input(0).dim(axis + 2);
    if (window.dilations[axis] > 1 &&
        PaddingAfter(window, axis, size).max() > window.Padding(axis, size).second.max()) {
      Decline("ONNX's tests count what a dilated window overhangs under ceil_mode, and ONNX Runtime does not");
    }
  }
  return AveragePool(e, op);
}

// (sum |x|^p)^(1/p)
template <class Sum>
Value LpNorm(Emitter& e, const Op& op, const Sum& sum) {
  const Value x = op.Input(0);
  const int64_t p = Positive(op, "p");
  if (p == 1) return sum(e.Abs(x));
  if (p == 2) return e.Sqrt(sum(x * x));
  return e.Pow(sum(e.Pow(e.Abs(x), e.CastLike(p, x))), e.CastLike(1.0 / p, x));
}

Values RoundingDown(Emitter& e, const Op& op) {
  const Window window = PoolWindow(op);
  if (!window.ceil_mode) Decline("ceil_mode is not set");
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Dim& size = op.Input(0).dim(axis + 2);
    const int64_t reach = PaddingAfter(window, axis, size).max();
    if (reach >= window.kernel[axis]) Decline("runtimes refuse padding as long as the kernel");
    if (op.IntOr("count_include_pad", 0) != 0 && reach > window.Padding(axis, size).second.max()) {
      Decline("more padding would be counted");
    }
  }
  Attributes attributes = Attributes(op.attributes())
                              .Erase("ceil_mode")
                              .Erase("count_overhang")
                              .Erase("before_19")
                              .Erase("auto_pad")
                              .Erase("pads");
  for (const auto& [name, value] : PlainWindow(op, window)) attributes.Set(name, value);
  return e.EmitMany(op.name(), op.Inputs(), attributes, op.Wants(1) ? 2 : 1);
}

// Each element's number, with the spatial axes in the order that storage_order asks for.
Value ElementNumbers(Emitter& e, const Op& op, Value x) {
  Ints order = AxisRange(0, x.rank());
  if (op.Flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  return e.Transpose(e.Reshape(Iota(e, e.SizeOf(x)), e.Gather(e.ShapeOf(x), e.List(order))), order);
}

// One axis at a time, the last first, so that a tie goes to the first element in row-major order.
Values MaxPoolByGathering(Emitter& e, const Op& op) {
  const Window window = PoolWindow(op);
  Value y = op.Input(0);
  Value indices = op.Wants(1) ? ElementNumbers(e, op, y) : Value();
  for (int64_t axis = y.rank() - 1; axis >= 2; --axis) {
    const Value last = y.size(axis) - 1;
    const int64_t dilation = window.dilations[axis - 2];
    // A tap in the padding repeats the nearest one of its window that is inside.
    Value taps = TapPositions(e, window, axis - 2, y.size(axis));
    taps = e.Where(taps < 0, taps % dilation, e.Where(taps > last, last - (last - taps) % dilation, taps));
    const Value windows = e.Gather(y, taps, axis);
    y = e.ReduceMax(windows, {axis + 1}, false);
    if (!op.Wants(1)) continue;
    const Value best = e.ArgMax(windows, axis + 1);
    indices = e.Squeeze(e.GatherElements(e.Gather(indices, taps, axis), best, axis + 1), {axis + 1});
  }
  return {y, indices};
}

// The shape that MaxUnpool gives without output_shape.
Value UnpooledShape(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Window window = PoolWindow(op);
  IntList shape = e.ShapeOf(x, 0, 2);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t padding = window.pads[axis] + window.pads[axis + window.rank()];
    shape += (x.size(axis + 2) - 1) * window.strides[axis] + (window.kernel[axis] - padding);
  }
  return e.List(shape);
}

Values MaxUnpool(Emitter& e, const Op& op) {
  const Value shape = AtLeast(op.Has(2) ? op.Input(2) : UnpooledShape(e, op), 0, "a size of the output");
  const Value zeros = e.Full({e.ReduceProd(shape, {0})}, 0, op.Input(0).dtype());
  const Value places = e.Unsqueeze(e.MergeAxes(NeverFromEnd(op.Input(1), zeros), 0), {1});
  return e.Reshape(e.Emit("ScatterND", {zeros, places, e.MergeAxes(op.Input(0), 0)}), shape);
}

}  // namespace

void AddPoolingRules(RuleRegistry& rules) {
  for (const char* op : {"AveragePool", "LpPool", "MaxPool"}) {
    rules.Add(op, "round-down", RoundingDown)
        .KeepsOp()
        .Sample(
            Format("(T[n,2,6,5] x) => (y) {{ y = {}<kernel_shape = [3,2], strides = [2,2], ceil_mode = 1>(x) }}", op));
  }
  rules.Add("AveragePool", "conv", UnambiguousAveragePool)
      .ComputeInFloat32()
      .Sample("(T[n,c,5,6] x) => (y) { y = AveragePool<kernel_shape = [2,3], pads = [1,0,0,2]>(x) }")
      .Sample(R"((T[2,3,8] x) => (y) {
        y = AveragePool<kernel_shape = [3], strides = [2], pads = [1,1], ceil_mode = 1, count_include_pad = 1>(x) })")
      .Sample(R"((T[1,2,7,6] x) => (y) {
        y = AveragePool<kernel_shape = [3,3], strides = [2,2], auto_pad = "SAME_LOWER">(x) })");
  rules.Add("AveragePool", "conv-without-overhang", AveragePool)
      .ComputeInFloat32()
      .Approximate("does not count what a dilated window overhangs, as ONNX Runtime does not and ONNX's tests do");
  rules
      .Add("LpPool", "conv",
           [](Emitter& e, const Op& op) -> Values {
             return LpNorm(e, op, [&](Value x) { return WindowSums(e, op, PoolWindow(op), x); });
           })
      .ComputeInFloat32()
      .Sample("(T[n,2,5,6] x) => (y) { y = LpPool<kernel_shape = [2,2], dilations = [2,1], p = 3>(x) }");

  rules
      .Add("GlobalAveragePool", "mean",
           [](Emitter& e, const Op& op) -> Values { return e.ReduceMean(op.Input(0), AxesFrom(2, op.Input(0))); })
      .Sample("(T[n,2,3,4] x) => (y) { y = GlobalAveragePool(x) }");
  rules
      .Add("GlobalMaxPool", "max",
           [](Emitter& e, const Op& op) -> Values { return e.ReduceMax(op.Input(0), AxesFrom(2, op.Input(0))); })
      .Sample("(T[n,2,3,4] x) => (y) { y = GlobalMaxPool(x) }");
  rules
      .Add("GlobalLpPool", "norm",
           [](Emitter& e, const Op& op) -> Values {
             return LpNorm(e, op, [&](Value x) { return e.ReduceSum(x, AxesFrom(2, x)); });
           })
      .ComputeInFloat32()
      .Sample("# opset = 21\n(T[n,2,3,4] x) => (y) { y = GlobalLpPool(x) }");

  rules.Add("MaxPool", "float32", [](Emitter& e, const Op& op) -> Values {
    if (ByteWidth(op.Input(0).dtype()) != 1) Decline("is not on bytes");
    Values results = e.EmitMany("MaxPool", {e.Cast(op.Input(0), DType::kFloat32)}, op.attributes(), op.output_count());
    results[0] = e.CastLike(results[0], op.Input(0));
    return results;
  });
  rules.Add("MaxPool", "gather", MaxPoolByGathering).Priority(-1).Sample(R"((T[n,2,6,5] x) => (y, i) {
        y, i = MaxPool<kernel_shape = [3,2], dilations = [2,1], pads = [1,1,2,0], storage_order = 1>(x) })");
  rules.Add("MaxUnpool", "scatter", MaxUnpool).Sample(R"((T[1,1,2,2] x) => (y)
        <int64[1,1,2,2] i = {5,2,12,15}> { y = MaxUnpool<kernel_shape = [2,2], strides = [2,2]>(x, i) })");
}

}  // namespace opexpand::inline internal
