// Other forms of an op, for the backends that have it only within limits.
#include "opexpand/expander/rule.h"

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

}  // namespace

void AddAlternativeRules(RuleRegistry& rules) {
  for (const char* op : {"Softmax", "LogSoftmax"}) {
    rules.Add(op, "one-batch", SoftmaxOfOneBatch)
        .KeepsOp()
        .Sample(Format("(T[2,3,n] x) => (y) {{ y = {}<axis = 1>(x) }}", op));
  }
  rules.Add("Slice", "one-batch", SliceOfOneBatch)
      .KeepsOp()
      .Sample("(T[2,5,n] x) => (y) <int64[1] a = {1}, int64[1] b = {-1}> { y = Slice(x, a, b, a) }");
}

}  // namespace opexpand::inline internal
