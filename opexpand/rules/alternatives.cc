// Other forms of an op, for the backends that have it only within limits.
#include "opexpand/expander/rule.h"
#include "opexpand/infer/window.h"

namespace opexpand::inline internal {
namespace {

// x as [1, before, axis] or, if more axes follow, [1, before, axis, after].
Value AsOneBatch(Emitter& e, Value x, int64_t axis) {
  if (x.rank() < 2 || x.dim(0).Is(1)) Decline("the batch is 1 already");
  IntList shape = {1, e.SizeOf(x, 0, axis), x.size(axis)};
  if (axis + 1 < x.rank()) shape += {e.SizeOf(x, axis + 1)};
  return e.Reshape(x, shape);
}

Value SoftmaxOfOneBatch(Emitter& e, const Op& op) {
  if (op.IntOr("flatten", 0) != 0) Decline("it acts over several axes");
  const Value x = op.Input(0);
  const Value batch = AsOneBatch(e, x, NormalizeAxis(op.Int("axis"), x.rank()));
  return e.Reshape(e.Emit(op.name(), {batch}, {{"axis", 2}}), e.ShapeOf(x));
}

Value SliceOfOneBatch(Emitter& e, const Op& op) {
  const Ints starts = op.Input(1).ints();
  const Ints ends = op.Input(2).ints();
  const Ints steps = op.Has(4) ? op.Input(4).ints() : Ints(starts.size(), 1);
  const Value x = op.Input(0);
  const Ints axes = NormalizeAxes(op.Has(3) ? op.Input(3).ints() : AxisRange(0, std::ssize(starts)), x.rank());
  if (axes.size() != 1) Decline("it slices {} axes, not one", axes.size());
  const Value part = e.Slice(AsOneBatch(e, x, axes[0]), 2, starts[0], ends[0], steps[0]);
  return e.Reshape(part, {e.ShapeOf(x, 0, axes[0]), part.size(2), e.ShapeOf(x, axes[0] + 1)});
}

Value WithStatedWindow(Emitter& e, const Op& op) {
  Ints kernel = op.IntListOr("kernel_shape", {});
  for (int64_t axis = 2; !op.HasAttr("kernel_shape") && axis < op.Input(1).rank(); ++axis) {
    kernel.push_back(op.Input(1).static_size(axis));
  }
  const Window window = Window::Of(op, kernel);
  Attributes attributes = op.attributes();
  attributes.Set("kernel_shape", kernel).Set("strides", window.strides).Set("dilations", window.dilations);
  if (window.auto_pad == AutoPad::kNotSet && !op.HasAttr("output_shape")) attributes.Set("pads", window.pads);
  return e.Emit(op.name(), op.Inputs(), attributes);
}

// With no vectors, and nothing to broadcast but a single matrix on the right.
Value MatMulOfEqualBatches(Emitter& e, const Op& op) {
  const Value a = op.Input(0).rank() == 1 ? e.Unsqueeze(op.Input(0), {0}) : op.Input(0);
  const Value b = op.Input(1).rank() == 1 ? e.Unsqueeze(op.Input(1), {1}) : op.Input(1);
  const Ints sizes = e.MatMul(op.Input(0), op.Input(1)).shape().is_static() ? e.MatMul(a, b).shape().sizes() : Ints();
  if (sizes.empty()) Decline("its shape is not fixed");
  const Ints batch(sizes.begin(), sizes.end() - 2);
  const auto stacked = [&](Value x) {
    const IntList matrix = {x.size(-2), x.size(-1)};
    return e.Reshape(e.Expand(x, IntList(batch) + matrix), IntList{ElementCount(batch)} + matrix);
  };
  const Value product = b.rank() == 2 ? e.MatMul(e.MergeAxes(a, 0, a.rank() - 1), b) : e.MatMul(stacked(a), stacked(b));
  return e.Reshape(product, e.MatMul(op.Input(0), op.Input(1)).shape().sizes());
}

Value WithZeroPoint(Emitter& e, const Op& op) {
  if (op.Has(2)) Decline("it has a zero point already");
  const DType codes =
      op.Is(OpTrait::kDequantizes) ? op.Input(0).dtype() : e.Emit(op, IntList(op.Inputs()).items, {}, 1)[0].dtype();
  if (!IsInteger(codes)) Decline("its codes are {}", codes);
  const Value zeros =
      e.Constant(Tensor::FromInts(codes, op.Input(1).shape().is_static() ? op.Input(1).shape().sizes() : Ints{}, {0}));
  if (!ProvablyEqual(zeros.shape(), op.Input(1).shape())) Decline("the shape of its scale is not fixed");
  return e.Emit(op.name(), {op.Input(0), op.Input(1), zeros}, op.attributes());
}

Value GatherByVector(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t axis = NormalizeAxis(op.Int("axis"), x.rank());
  const Value picked = e.Gather(x, e.Reshape(op.Input(1), {e.SizeOf(op.Input(1))}), axis);
  return e.ReshapeAxes(picked, axis, axis + 1, e.ShapeOf(op.Input(1)));
}

}  // namespace

void AddAlternativeRules(RuleRegistry& rules) {
  for (const char* op : {"Softmax", "LogSoftmax"}) {
    rules.Add(op, "one-batch", SoftmaxOfOneBatch)
        .KeepsOp()
        .Sample(Format("(T[2,3,n] x) => (y) {{ y = {}<axis = 1>(x) }}", op));
  }
  for (const char* op : {"Conv", "ConvTranspose"}) rules.Add(op, "stated-window", WithStatedWindow).KeepsOp();
  rules.Add("MatMul", "equal-batches", MatMulOfEqualBatches)
      .KeepsOp()
      .Sample("(T[4] a, T[2,4,3] b) => (y) { y = MatMul(a, b) }")
      .Sample("(T[2,1,3,4] a, T[3,4,2] b) => (y) { y = MatMul(a, b) }")
      .Sample("(T[2,3,4] a, T[4] b) => (y) { y = MatMul(a, b) }");
  rules.Add("DequantizeLinear", "zero-point", WithZeroPoint)
      .KeepsOp()
      .Sample("(int8[n,3] x) => (y) <float[3] scale = {0.5, 1, 2}> { y = DequantizeLinear(x, scale) }");
  rules.Add("QuantizeLinear", "zero-point", WithZeroPoint)
      .KeepsOp()
      .Sample("(float[n,3] x) => (y) <float scale = {0.25}> { y = QuantizeLinear(x, scale) }");
  rules.Add("Gather", "vector", GatherByVector).KeepsOp();
  rules.Add("Slice", "one-batch", SliceOfOneBatch)
      .KeepsOp()
      .Sample("(T[2,5,n] x) => (y) <int64[1] a = {1}, int64[1] b = {-1}> { y = Slice(x, a, b, a) }");
}

}  // namespace opexpand::inline internal
