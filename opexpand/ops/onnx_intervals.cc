#include "opexpand/ops/onnx_intervals.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/operation.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using Functions = std::map<std::string_view, IntervalFunction>;

constexpr double kEndless = Interval::kEndless;
constexpr Interval kZero = {0, 0};

Interval Fractions(const Interval& x) { return x.empty() ? x : Interval::Between(x.low, x.high); }

Interval Truncated(const Interval& x) { return {std::trunc(x.low), std::trunc(x.high)}; }

Interval InputOr(const Call& call, const Intervals& inputs, size_t index, const Interval& fallback) {
  return call.Has(index) ? inputs[index] : fallback;
}

IntervalFunction Always(const Interval& bounds) {
  return [=](const Call&, const Intervals&, size_t) { return bounds; };
}

IntervalFunction OfFirst(std::function<Interval(const Interval&)> bounds) {
  return [bounds = std::move(bounds)](const Call&, const Intervals& inputs, size_t) { return bounds(inputs[0]); };
}

IntervalFunction Rising(double (*function)(double), double from = -kEndless, bool whole = false) {
  return OfFirst([=](const Interval& x) {
    return x.high < from ? Interval() : Interval{function(std::max(x.low, from)), function(x.high), whole};
  });
}

IntervalFunction Folding(Interval (*step)(const Interval&, const Interval&)) {
  return [=](const Call&, const Intervals& inputs, size_t) {
    Interval all = inputs[0];
    for (size_t i = 1; i < inputs.size(); ++i) all = step(all, inputs[i]);
    return all;
  };
}

Interval Power(const Call& call, const Intervals& inputs, size_t /*output*/) {
  const Interval& exponent = inputs[1];
  const bool is_even = exponent.low == exponent.high && std::fmod(exponent.low, 2) == 0;
  const Interval base = Abs(inputs[0]);
  const auto [low, high] = std::minmax({std::pow(base.low, exponent.low), std::pow(base.low, exponent.high),
                                        std::pow(base.high, exponent.low), std::pow(base.high, exponent.high)});
  const Interval result = {inputs[0].low > 0 || is_even || (inputs[0].low == 0 && exponent.low >= 0) ? low : -high,
                           high, base.whole && exponent.whole && exponent.low >= 0};
  return IsInteger(call.Input(0).dtype) ? Truncated(result) : result;
}

void AddArithmetic(Functions& all) {
  all["Add"] = all["Sum"] = Folding([](const Interval& a, const Interval& b) { return a + b; });
  all["Sub"] = Folding([](const Interval& a, const Interval& b) { return a - b; });
  all["Max"] = Folding(Max);
  all["Min"] = Folding(Min);
  all["Mean"] = Folding([](const Interval& a, const Interval& b) { return Fractions(Either(a, b)); });
  all["Mul"] = [](const Call& call, const Intervals& x, size_t) {
    return IsSquare(call) ? Abs(x[0]) * Abs(x[0]) : x[0] * x[1];
  };
  all["Div"] = [](const Call& call, const Intervals& x, size_t) {
    if (!IsInteger(call.Input(0).dtype)) return x[0] / x[1];
    const Interval quotient = x[0] / x[1];
    return Interval{std::floor(quotient.low), std::ceil(quotient.high)};
  };
  all["Mod"] = [](const Call& call, const Intervals& x, size_t) {
    const Interval& sign = x[call.op.Flag("fmod") ? 0 : 1];
    return Interval{sign.low < 0 ? -x[1].largest() : 0, sign.high > 0 ? x[1].largest() : 0, x[0].whole && x[1].whole};
  };
  all["Pow"] = Power;
  all["Neg"] = OfFirst([](const Interval& x) { return -x; });
  all["Abs"] = OfFirst(Abs);
  all["Relu"] = OfFirst([](const Interval& x) { return Max(x, kZero); });
  all["Reciprocal"] = OfFirst([](const Interval& x) { return Interval::Of(1) / x; });
  all["Clip"] = [](const Call& call, const Intervals& x, size_t) {
    return Min(Max(x[0], InputOr(call, x, 1, {})), InputOr(call, x, 2, {}));
  };
  all["Where"] = [](const Call&, const Intervals& x, size_t) { return Either(x[1], x[2]); };
  all["Cast"] = all["CastLike"] = [](const Call& call, const Intervals& x, size_t) {
    const DType to = call.Output(0).dtype;
    return IsFloat(to) ? x[0] : IsInteger(to) ? Truncated(x[0]) : Interval::OfType(to);
  };
  all["DequantizeLinear"] = [](const Call& call, const Intervals& x, size_t) {
    return (x[0] - InputOr(call, x, 2, kZero)) * x[1];
  };
}

void AddFunctions(Functions& all) {
  all["Asinh"] = Rising([](double x) { return std::asinh(x); });
  all["Atan"] = Rising([](double x) { return std::atan(x); });
  all["Erf"] = Rising([](double x) { return std::erf(x); });
  all["Exp"] = Rising([](double x) { return std::exp(x); });
  all["Expm1"] = Rising([](double x) { return std::expm1(x); });
  all["Log"] = Rising([](double x) { return std::log(x); }, 0);
  all["Log1p"] = Rising([](double x) { return std::log1p(x); }, -1);
  all["Sigmoid"] = Rising([](double x) { return 1 / (1 + std::exp(-x)); });
  all["Sinh"] = Rising([](double x) { return std::sinh(x); });
  all["Softplus"] = Rising([](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
  all["Softsign"] = Rising([](double x) { return std::copysign(1 - 1 / (1 + std::abs(x)), x); });
  all["Sqrt"] = Rising([](double x) { return std::sqrt(x); }, 0);
  all["Tanh"] = Rising([](double x) { return std::tanh(x); });
  all["Ceil"] = Rising([](double x) { return std::ceil(x); }, -kEndless, true);
  all["Floor"] = Rising([](double x) { return std::floor(x); }, -kEndless, true);
  all["Round"] = Rising([](double x) { return std::nearbyint(x); }, -kEndless, true);
  all["Sign"] = Always({-1, 1});
  all["Sin"] = all["Cos"] = Always(Interval::Between(-1, 1));
  all["Softmax"] = Always(Interval::Between(0, 1));
  all["LogSoftmax"] = Always(Interval::Between(-kEndless, 0));
  all["Hardmax"] = all["EyeLike"] = Always({0, 1});
}

// No element of a row is more than the root of their number times the root of their mean square.
Interval Normalized(const Call& call, const Intervals& inputs, size_t output) {
  const Shape& shape = call.Input(0).shape;
  if (output > 0 || !shape.has_rank() || call.op.Float("epsilon") < 0) return Interval::Any();
  const int64_t first = call.op.Is(OpTrait::kAlongLastAxes) ? NormalizeAxis(call.op.Int("axis"), shape.rank())
                                                            : std::min<int64_t>(1, shape.rank());
  const int64_t count = Shape(Dims(shape.dims().begin() + first, shape.dims().end())).element_count().max();
  const double most = count == Dim::kUnbounded ? kEndless : std::sqrt(static_cast<double>(count));
  return Interval::Between(-most, most) * inputs[1] + InputOr(call, inputs, 2, kZero);
}

Interval Places(const Call& call, const Intervals& /*inputs*/, size_t /*output*/) {
  const Shape& shape = call.Input(0).shape;
  if (!shape.has_rank()) return {0, kEndless};
  const int64_t most = (call.op.HasAttr("axis") ? shape[call.op.Int("axis")] : shape.element_count()).max();
  return {0, most == Dim::kUnbounded ? kEndless : static_cast<double>(most)};
}

void AddReductions(Functions& all) {
  all["ReduceSum"] = all["CumSum"] = [](const Call& call, const Intervals& x, size_t) { return TermsOf(call) * x[0]; };
  all["ReduceMean"] = all["GlobalAveragePool"] = [](const Call& call, const Intervals& x, size_t) {
    return IsInteger(call.Input(0).dtype) ? x[0] : Fractions(x[0]);
  };
  // Of no elements, they give an infinity.
  all["ReduceMax"] = all["ReduceMin"] = [](const Call& call, const Intervals& x, size_t) {
    return TermsOf(call).high > 0 ? x[0] : Interval();
  };
  all["AveragePool"] = OfFirst([](const Interval& x) { return Fractions(Either(x, kZero)); });
  all["MaxPool"] = all["GlobalMaxPool"] = all["TopK"] = all["Unique"] =
      [](const Call& call, const Intervals& x, size_t output) { return output == 0 ? x[0] : Places(call, x, output); };
  all["ArgMax"] = all["ArgMin"] = all["NonZero"] = Places;
  for (const std::string_view op :
       {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}) {
    all[op] = Normalized;
  }
  all["LpNormalization"] = Always(Interval::Between(-1, 1));
}

void AddMovement(Functions& all) {
  all["Shape"] = all["Size"] = Always({0, kEndless});
  all["Range"] = [](const Call&, const Intervals& x, size_t) {
    const Interval span = Either(x[0], x[1]);
    return Interval{span.low, span.high, x[0].whole && x[2].whole};
  };
  all["Pad"] = [](const Call& call, const Intervals& x, size_t) { return Either(x[0], InputOr(call, x, 2, kZero)); };
  all["Trilu"] = OfFirst([](const Interval& x) { return Either(x, kZero); });
  all["OneHot"] = [](const Call&, const Intervals& x, size_t) { return x[2]; };
  all["ScatterElements"] = all["ScatterND"] = [](const Call& call, const Intervals& x, size_t) {
    const std::string& reduction = call.op.String("reduction");
    return reduction == "add" || reduction == "mul" ? Interval::Any() : Either(x[0], x[2]);
  };
  all["Resize"] = all["GridSample"] = [](const Call& call, const Intervals& x, size_t) {
    if (call.op.String("mode").ends_with("cubic")) return Interval::Any();
    const Attribute* outside = call.op.Find("extrapolation_value");
    return Fractions(Either(x[0], outside != nullptr ? Interval::Of(*outside->As<float>()) : kZero));
  };
}

}  // namespace

std::map<std::string_view, IntervalFunction> OnnxIntervals() {
  Functions all;
  AddArithmetic(all);
  AddFunctions(all);
  AddReductions(all);
  AddMovement(all);
  return all;
}

}  // namespace opexpand::inline internal
