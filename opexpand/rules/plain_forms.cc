// The same op without what backends most often get wrong: what is left implicit, padding, and vectors.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/windows.h"

namespace opexpand::inline internal {
namespace {

Values WithListedPads(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  if (window.ceil_mode && window.auto_pad != AutoPad::kNotSet) Decline("ceil_mode would mean more without auto_pad");
  const Ints pads = PadsOf(window, op.Input(0));
  for (int64_t i = 0; i < std::ssize(pads) && op.Inputs().size() == 1; ++i) {
    if (pads[i] >= window.kernel[i % window.rank()]) Decline("runtimes refuse padding as long as a pool's kernel");
  }
  return e.EmitMany(op.name(), op.Inputs(), WithPads(op, window, pads), op.Wants(1) ? 2 : 1);
}

// Under a maximum, a copy of the edge changes nothing if each window that sees it sees the edge too.
Value PaddedFirst(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  const bool takes_maximum = op.name() == "MaxPool";
  if (window.ceil_mode || op.Wants(1)) Decline("it has ceil_mode or indices");
  if (op.IntOr("count_include_pad", 1) == 0) Decline("it does not count the padding");
  const Ints pads = PadsOf(window, op.Input(0));
  Ints all;
  for (int64_t i = 0; i < std::ssize(pads); ++i) {
    const int64_t axis = i % window.rank();
    if (takes_maximum && pads[i] > 0 && (window.dilations[axis] > 1 || pads[i] >= window.kernel[axis])) {
      Decline("a window may miss the edge");
    }
    if (axis == 0) all.insert(all.end(), {0, 0});
    all.push_back(pads[i]);
  }
  if (std::ranges::max(all) == 0) Decline("it has no padding");
  Values inputs = op.Inputs();
  inputs[0] = e.Emit("Pad", {inputs[0], e.List(all)}, {{"mode", takes_maximum ? "edge" : "constant"}});
  return e.Emit(op.name(), inputs, WithPads(op, window, Ints(pads.size(), 0)));
}

Value SliceWithAllInputs(Emitter& e, const Op& op) {
  if (op.Has(3) && op.Has(4)) Decline("it lists its axes and steps already");
  const int64_t count = op.Input(1).static_size(0);
  const auto list = [&](const Ints& values) { return e.CastLike(e.List(values), op.Input(1)); };
  return e.Emit("Slice", {op.Input(0), op.Input(1), op.Input(2), op.Has(3) ? op.Input(3) : list(AxisRange(0, count)),
                          op.Has(4) ? op.Input(4) : list(Ints(count, 1))});
}

Value TransposeWithOrder(Emitter& e, const Op& op) {
  if (op.HasAttr("perm")) Decline("it lists its order already");
  Ints order = AxisRange(0, op.Input(0).rank());
  std::ranges::reverse(order);
  return e.Transpose(op.Input(0), order);
}

Value GatherByMatrix(Emitter& e, const Op& op) {
  const Value indices = op.Input(1);
  if (indices.rank() > 1) Decline("the indices have two axes already");
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  const Value picked = e.Gather(op.Input(0), e.Reshape(indices, {1, e.SizeOf(indices)}), axis);
  return e.Squeeze(picked, AxisRange(axis, axis + 2 - indices.rank()));
}

// Axes of size 1 at the end leave the meaning of all others as it is, once those count from the start.
constexpr int64_t kNewAxes = 2;

// `change` is given the op's inputs and attributes, and appends the new axes where they belong.
using Change = std::function<void(Emitter& e, Values& inputs, Attributes& attributes)>;

RuleBody OnColumns(Change change) {
  return [change = std::move(change)](Emitter& e, const Op& op) {
    const Values plain = e.EmitMany(op.name(), op.Inputs(), op.attributes(), op.output_count());
    const auto is_low = [](Value x) { return x.present() && !x.is_constant() && x.rank() < 2; };
    if (op.Input(0).rank() > 1 && std::ranges::none_of(op.Inputs(), is_low) && !is_low(plain[0])) {
      Decline("it has no vector or scalar");
    }
    if (!plain[0].shape().is_static()) Decline("its shape is not fixed");
    Values inputs = op.Inputs();
    Attributes attributes = op.attributes();
    if (op.HasAttr("axis")) attributes.Set("axis", NormalizeAxis(op.Int("axis"), inputs[0].rank()));
    change(e, inputs, attributes);
    Values results = e.EmitMany(op.name(), inputs, attributes, op.output_count());
    for (Value& y : results) y = e.Reshape(y, plain[0].shape().sizes());
    return results;
  };
}

Value Columns(Value x) { return AppendAxes(x, kNewAxes); }

Value AxesFromStart(Value axes, Value data) {
  return axes.emitter().Constant(
      Tensor::FromInts(axes.dtype(), axes.shape().sizes(), NormalizeAxes(axes.ints(), data.rank())));
}

Value Extended(Value list, int64_t filler) {
  Ints values = list.ints();
  values.insert(values.end(), kNewAxes, filler);
  return list.emitter().List(values);
}

void AddColumnRules(RuleRegistry& rules) {
  const auto add = [&](const char* op, const char* sample, Change change) {
    rules.Add(op, "columns", OnColumns(std::move(change))).KeepsOp().Sample(sample);
  };
  const auto first = [](Emitter&, Values& inputs, Attributes&) { inputs[0] = Columns(inputs[0]); };
  const auto all = [](Emitter&, Values& inputs, Attributes&) {
    std::ranges::transform(inputs, inputs.begin(), Columns);
  };
  add("ArgMax", "(T[5] x) => (y) { y = ArgMax<axis = -1, keepdims = 0>(x) }", first);
  add("ArgMin", "(T[2,5] x) => (y) { y = ArgMin<axis = -1, keepdims = 0>(x) }", first);
  add("TopK", "(T[5] x) => (y, i) <int64[1] k = {2}> { y, i = TopK(x, k) }", first);
  add("GatherElements", "(T[3] x, int64[4] i) => (y) { y = GatherElements(x, i) }", all);
  add("ScatterElements", "# i = [2, 0]\n(T[3] x, int64[2] i, T[2] u) => (y) { y = ScatterElements(x, i, u) }", all);
  add("Gather", "(T[3] x, int64[4] i) => (y) { y = Gather<axis = -1>(x, i) }", [](Emitter& e, Values& in, Attributes&) {
    in[0] = Columns(in[0]);
    if (in[1].rank() < 2) in[1] = e.Reshape(in[1], {e.SizeOf(in[1]), 1});
  });
  add("ScatterND", "# i = [[2], [0]]\n(T[3] x, int64[2,1] i, T[2] u) => (y) { y = ScatterND(x, i, u) }",
      [](Emitter&, Values& inputs, Attributes&) {
        for (const size_t i : {0, 2}) inputs[i] = Columns(inputs[i]);
      });
  add("CumSum", "(T[5] x) => (y) <int64 axis = {-1}> { y = CumSum(x, axis) }",
      [](Emitter&, Values& in, Attributes&) { in = {Columns(in[0]), AxesFromStart(in[1], in[0])}; });
  add("Slice", "(T[5] x) => (y) <int64[1] a = {1}, int64[1] b = {-1}> { y = Slice(x, a, b, b) }",
      [](Emitter&, Values& in, Attributes&) {
        if (in.size() > 3 && in[3].present()) in[3] = AxesFromStart(in[3], in[0]);
        in[0] = Columns(in[0]);
      });
  add("Tile", "(T[3] x) => (y) <int64[1] n = {2}> { y = Tile(x, n) }",
      [](Emitter&, Values& in, Attributes&) { in = {Columns(in[0]), Extended(in[1], 1)}; });
}

}  // namespace

void AddPlainFormRules(RuleRegistry& rules) {
  for (const char* op : {"AveragePool", "LpPool", "MaxPool"}) {
    rules.Add(op, "listed-pads", WithListedPads)
        .KeepsOp()
        .Sample(Format(R"((T[n,2,5,6] x) => (y) {{ y = {}<kernel_shape = [2,3], auto_pad = "SAME_LOWER">(x) }})", op));
  }
  rules.Add("Conv", "listed-pads", WithListedPads).KeepsOp().Sample(R"((T[n,2,5,6] x, T[3,2,2,3] w) => (y) {
        y = Conv<strides = [1,2], auto_pad = "SAME_UPPER">(x, w) })");
  for (const char* op : {"AveragePool", "Conv", "MaxPool"}) rules.Add(op, "padded-first", PaddedFirst).KeepsOp();
  rules.AddSample("AveragePool", R"((T[n,2,5,6] x) => (y) {
        y = AveragePool<kernel_shape = [3,3], pads = [2,0,1,1], count_include_pad = 1>(x) })");
  rules.Add("Slice", "listed", SliceWithAllInputs)
      .KeepsOp()
      .Sample("(T[3,n] x) => (y) <int32[1] from = {1}, int32[1] to = {3}> { y = Slice(x, from, to) }");
  rules.Add("Transpose", "listed", TransposeWithOrder).KeepsOp().Sample("(T[2,n,3] x) => (y) { y = Transpose(x) }");
  rules.Add("Gather", "matrix", GatherByMatrix).KeepsOp().Priority(-1);
  AddColumnRules(rules);
}

}  // namespace opexpand::inline internal
