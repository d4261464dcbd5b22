// Reductions, arg-reductions and running totals.
#include <algorithm>
#include <optional>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/axis_formulas.h"
#include "opexpand/rules/halves.h"

namespace opexpand::inline internal {
namespace {

bool ListsNoAxes(const Op& op) { return !op.Has(1) || (op.Input(1).rank() == 1 && op.Input(1).dim(0).Is(0)); }
bool HasKnownAxes(const Op& op) { return ListsNoAxes(op) || op.Input(1).abstract().ints().has_value(); }

Ints KnownAxes(const Op& op) {
  if (!ListsNoAxes(op)) return op.Input(1).ints();
  return op.Flag("noop_with_empty_axes") ? Ints{} : AxisRange(0, op.Input(0).rank());
}

// A reduction that leaves single elements as they are, over the op's own axes.
Value Reduce(Emitter& e, const Op& op, std::string_view reduction, Value x, bool keepdims) {
  if (ListsNoAxes(op) && op.Flag("noop_with_empty_axes")) return x;
  Attributes attributes = {{"keepdims", keepdims}};
  if (!HasKnownAxes(op)) attributes.Set("noop_with_empty_axes", op.Int("noop_with_empty_axes"));
  return e.Emit(reduction, {x, ListsNoAxes(op) ? Value() : op.Input(1)}, attributes);
}

Value Reduce(Emitter& e, const Op& op, std::string_view reduction, Value x) {
  return Reduce(e, op, reduction, x, op.Flag("keepdims"));
}

// For formulas with roots and logarithms.
Value AsReal(Emitter& e, Value x) { return IsFloat(x.dtype()) ? x : e.Cast(x, DType::kFloat64); }

// Turns the order round without overflow, and is its own inverse.
Value Reversed(Emitter& e, Value x) { return IsFloat(x.dtype()) ? -x : e.Emit("BitwiseNot", {x}); }

Value Mean(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Value sum = Reduce(e, op, "ReduceSum", x.dtype() == DType::kInt32 ? e.Cast(x, DType::kInt64) : x);
  Value count = e.Cast(1, DType::kInt64);
  if (HasKnownAxes(op) && x.shape().has_rank()) {
    for (const int64_t axis : KnownAxes(op)) count = count * x.size(axis);
  } else {
    count = e.Emit("Size", {x}) / e.Max(e.Emit("Size", {sum}), 1);
  }
  // ONNX leaves the mean of nothing open, and ONNX Runtime makes it 0. Old opsets have Max only for floats.
  const bool clamps_integer = count.is_constant() || !IsFloat(x.dtype());
  return e.CastLike(sum / (clamps_integer ? e.CastLike(e.Max(count, 1), sum) : e.Max(e.CastLike(count, sum), 1)), x);
}

Value LogSumExp(Emitter& e, const Op& op) {
  const Value x = AsReal(e, op.Input(0));
  // An infinite shift would give infinity minus infinity.
  const Value shift = e.Clip(Reduce(e, op, "ReduceMax", x, true), LowestValue(x.dtype()), LargestValue(x.dtype()));
  const Value y = e.Log(Reduce(e, op, "ReduceSum", e.Exp(x - shift), true)) + shift;
  return e.CastLike(op.Flag("keepdims") ? y : Reduce(e, op, "ReduceSum", y), op.Input(0));
}

void AddSamples(Rule& rule) {
  // The specification leaves open how the logarithm of integers rounds.
  const std::string_view types = rule.op.starts_with("ReduceLog") ? "# T is float\n" : "";
  const auto add = [&](std::string_view head, std::string_view call) {
    rule.Sample(Format("{}{} {{ y = {}{} }}", types, head, rule.op, call));
  };
  add("(T[n,3,4] x) => (y) <int64[1] axes = {-1}>", "(x, axes)");
  add("(T[2,3] x) => (y)", "<keepdims = 0>(x)");
  add("(T[2,3] x) => (y)", "<noop_with_empty_axes = 1>(x)");
  add("# axes = []\n(T[2,3] x, int64[k] axes) => (y)", "(x, axes)");
  add("# axes = [2, -3]\n(T[2,3,2] x, int64[2] axes) => (y)", "<keepdims = 0>(x, axes)");
}

void AddSumRules(RuleRegistry& rules) {
  const auto add = [&](std::string_view op, std::string_view name, RuleBody body,
                       std::source_location where = std::source_location::current()) {
    AddSamples(rules.Add(op, name, std::move(body), where).ComputeInFloat32());
  };
  add("ReduceMean", "sum", Mean);
  rules
      .Add("ReduceMean", "pooled",
           [](Emitter& e, const Op& op) {
             const Value x = op.Input(0);
             if (!op.Has(1) || x.rank() < 3 || !IsFloat(x.dtype()) || x.shape().element_count().Is(0))
               Decline("it is no mean of an image");
             Ints axes = NormalizeAxes(op.Input(1).ints(), x.rank());
             std::ranges::sort(axes);
             if (axes != AxesFrom(2, x)) Decline("it is not over the axes after the channels");
             const Value mean = e.Emit("GlobalAveragePool", {x});
             return op.Flag("keepdims") ? mean : e.Squeeze(mean, axes);
           })
      .Priority(-1)
      .Sample(
          "# T is float\n(T[n,2,3,4] x) => (y) <int64[2] axes = {-1, 2}> { y = ReduceMean<keepdims = 0>(x, axes) }");
  add("ReduceLogSumExp", "shifted", LogSumExp);
  add("ReduceL1", "sum", [](Emitter& e, const Op& op) { return Reduce(e, op, "ReduceSum", e.Abs(op.Input(0))); });
  add("ReduceSumSquare", "sum",
      [](Emitter& e, const Op& op) { return Reduce(e, op, "ReduceSum", op.Input(0) * op.Input(0)); });
  add("ReduceL2", "sum", [](Emitter& e, const Op& op) {
    const Value x = AsReal(e, op.Input(0));
    return e.CastLike(e.Sqrt(Reduce(e, op, "ReduceSum", x * x)), op.Input(0));
  });
  rules
      .Add("ReduceL2", "by-largest",
           [](Emitter& e, const Op& op) {
             const Value x = op.Input(0);
             if (!IsFloat(x.dtype()) || !HasKnownAxes(op) || x.shape().element_count().MayBe(0))
               Decline("it may have no floats, or its axes are not constant");
             const Value largest = AsHalfDivisor(
                 e.Emit("ReduceMax", {e.Abs(x), op.Input(1)}, Attributes(op.attributes()).Set("keepdims", 1)));
             const Value unit = x / largest;
             const Value root = e.Sqrt(Reduce(e, op, "ReduceSum", unit * unit));
             return root * e.Reshape(largest, e.ShapeOf(root));
           })
      .ComputeInFloat32()
      .BearsFloat16();
  add("ReduceLogSum", "sum", [](Emitter& e, const Op& op) {
    return e.CastLike(e.Log(Reduce(e, op, "ReduceSum", AsReal(e, op.Input(0)))), op.Input(0));
  });
}

// Older opsets can spell neither noop_with_empty_axes nor an empty list of axes.
Value PlainAxes(Emitter& e, const Op& op) {
  if (!HasKnownAxes(op)) Decline("the axes are not constant");
  const bool is_plain = !op.Flag("noop_with_empty_axes") && !(op.Has(1) && ListsNoAxes(op));
  if (is_plain) Decline("the axes are plain already");
  return Reduce(e, op, op.name(), op.Input(0));
}

// Appends its reduction to each axis in turn, and then slices out either that or the rest.
Value RunTimeAxes(Emitter& e, const Op& op) {
  if (HasKnownAxes(op)) Decline("the axes are constant");
  Value x = op.Input(0);
  Value axes = op.Input(1);
  if (axes.dim(0).MayBe(0) && !op.Flag("noop_with_empty_axes")) {
    axes = e.List({axes, Iota(e, e.Where(axes.size(0) == 0, e.Cast(x.rank(), DType::kInt64), 0))});
  }
  const Value reduced = e.Cast(AxisMask(e, axes, x.rank()), DType::kInt64);
  for (const int64_t axis : AxisRange(0, x.rank())) {
    const Value flag = e.Gather(reduced, axis);
    const Value both = e.Concat({x, e.Reduce(op.name(), x, {axis})}, axis);
    x = e.Slice(both, axis, x.size(axis) * flag, x.size(axis) + flag);
  }
  return op.Flag("keepdims") ? x : e.Reshape(x, WithoutAxes(e, e.ShapeOf(x), axes));
}

// An odd axis is padded with the neutral element or, where there is none, has its middle in both halves.
RuleBody ByHalving(const char* combine, std::optional<int> neutral) {
  return [=](Emitter& e, const Op& op) {
    Value x = op.Input(0);
    if (x.dtype() == DType::kBool) Decline("the input is bool");
    const Ints axes = KnownAxes(op);
    for (const int64_t axis : axes) {
      for (int64_t size = x.static_size(axis); size != 1; size = x.static_size(axis)) {
        if (size == 0 && !neutral) Decline("axis {} is empty", axis);
        const int64_t half = std::max<int64_t>(size - size / 2, 1);
        const Value even = neutral ? e.Pad(x, axis, 0, 2 * half - size, *neutral) : x;
        x = e.Emit(combine, {e.Slice(even, axis, 0, half), e.Slice(even, axis, even.static_size(axis) - half)});
      }
    }
    return op.Flag("keepdims") || axes.empty() ? x : e.Squeeze(x, axes);
  };
}

Value InFloats(Emitter& e, const Op& op) {
  if (!IsInteger(op.Input(0).dtype())) Decline("the input is not of integers");
  return e.CastLike(e.Emit(op.name(), {e.Cast(op.Input(0), DType::kFloat32), op.Input(1)}, op.attributes()),
                    op.Input(0));
}

Value LastIndexByFlipping(Emitter& e, const Op& op) {
  if (!op.Flag("select_last_index")) Decline("it selects the first index already");
  const Value x = op.Input(0);
  const int64_t axis = op.Int("axis");
  return x.size(axis) - 1 - e.Emit(op.name(), {Flip(x, axis)}, Attributes(op.attributes()).Erase("select_last_index"));
}

void AddExtremeRules(RuleRegistry& rules) {
  for (const char* name : {"ReduceMax", "ReduceMin"}) {
    rules.Add(name, "bool", [](Emitter& e, const Op& op) {
      if (op.Input(0).dtype() != DType::kBool) Decline("the input is not bool");
      const bool any = op.name() == "ReduceMax";
      const Value count = Reduce(e, op, "ReduceSum", e.Cast(any ? op.Input(0) : !op.Input(0), DType::kFloat32));
      return any ? count > 0 : count < 1;
    });
  }

  rules.Add("ReduceMin", "reversed", [](Emitter& e, const Op& op) {
    if (op.Input(0).dtype() == DType::kBool) Decline("the input is bool");
    return Reversed(e, Reduce(e, op, "ReduceMax", Reversed(e, op.Input(0))));
  });

  for (const char* name : {"ArgMax", "ArgMin"}) {
    rules.Add(name, "flipped", LastIndexByFlipping)
        .Sample(Format("(T[4,n] x) => (y) {{ y = {}(x) }}", name))
        .Sample(Format("# x = [[1, 3, 3, 1], [2, 2, 2, 2]]\n(T[2,4] x) => (y) {{"
                       " y = {}<axis = -1, keepdims = 0, select_last_index = 1>(x) }}",
                       name));
  }

  rules.Add("ArgMin", "reversed",
            [](Emitter& e, const Op& op) { return e.Emit("ArgMax", {Reversed(e, op.Input(0))}, op.attributes()); });
}

Value RunningTotal(Emitter& e, const Op& op) {
  const bool is_sum = op.name() == "CumSum";
  const int64_t axis = op.Input(1).ints()[0];
  Value x = op.Flag("reverse") ? Flip(op.Input(0), axis) : op.Input(0);
  if (op.Flag("exclusive")) x = e.Slice(e.Pad(x, axis, 1, 0, is_sum ? 0 : 1), axis, 0, -1);
  const Value totals = PrefixScan(e, is_sum ? "Add" : "Mul", x, axis);
  return op.Flag("reverse") ? Flip(totals, axis) : totals;
}

Value LogCumSumExp(Emitter& e, const Op& op) {
  const auto log_of_sum = [&](Value a, Value b) {
    // Two equal infinities have no difference. A NaN has none either, but shows through.
    const Value gap = e.Where(a == b, 0, e.Abs(a - b));
    return e.Max(a, b) + Log1p(e.Exp(-gap));
  };
  return PrefixScan(e, log_of_sum, op.Input(0), NormalizeAxis(op.Int("axis"), op.Input(0).rank()));
}

}  // namespace

void AddReductionRules(RuleRegistry& rules) {
  for (const char* name : {"ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    AddSamples(rules.Add(name, "plain-axes", PlainAxes));
    rules.Add(name, "run-time-axes", RunTimeAxes).Priority(-1);
  }
  AddSumRules(rules);
  AddExtremeRules(rules);
  rules.Add("ReduceProd", "halving", ByHalving("Mul", 1)).ComputeInFloat32();
  rules.Add("ReduceSum", "halving", ByHalving("Add", 0)).ComputeInFloat32().Priority(-1);
  rules.Add("ReduceMax", "halving", ByHalving("Max", std::nullopt)).Priority(-1);
  for (const char* name : {"ReduceSum", "ReduceMax"}) {
    rules.Add(name, "floats", InFloats).Approximate("it is exact only up to 2^24").Priority(-1);
  }

  rules.Add("CumSum", "doubling", RunningTotal)
      .ComputeInFloat32()
      .Sample("(T[n,3] x) => (y) <int64 axis = {0}> { y = CumSum(x, axis) }")
      .Sample("(T[n,5] x) => (y) <int32 axis = {-1}> { y = CumSum<exclusive = 1, reverse = 1>(x, axis) }");
  rules.Add("LogCumSumExp", "doubling", LogCumSumExp)
      .ComputeInFloat32()
      .Sample(
          "# x = [-Infinity, 0, 0, 1000]\n# y = [-Infinity, 0, 0.6931472, 1000]\n(float[n] x) => (y) { y = "
          "LogCumSumExp(x) }");
  rules.Add("CumProd", "doubling", RunningTotal)
      .ComputeInFloat32()
      .Sample(
          "# x = [2, 3, 1, 5, 0]\n# y = [2, 6, 6, 30, 0]\n(T[n] x) => (y) <int64 axis = {0}> { y = CumProd(x, axis) }")
      .Sample(
          "# x = [[2, 3, 4]]\n# y = [[12, 4, 1]]\n(T[1,n] x) => (y) <int32 axis = {-1}> {"
          " y = CumProd<exclusive = 1, reverse = 1>(x, axis) }");
}

}  // namespace opexpand::inline internal
