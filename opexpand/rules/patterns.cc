// The patterns that fuse spelt-out composites back together.
#include <algorithm>
#include <numbers>

#include "opexpand/expander/pattern.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/builtin.h"

namespace opexpand::inline internal {
namespace {

Value GeluByErf(Emitter& e, Value x) { return 0.5 * x * (1 + e.Erf(x / std::numbers::sqrt2)); }

Value GeluByTanh(Emitter& e, Value x) {
  return 0.5 * x * (1 + e.Tanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * e.Pow(x, 3))));
}

Value GeluByFactoredTanh(Emitter& e, Value x) {
  return 0.5 * x * (1 + e.Tanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * x * (1 + 0.044715 * x * x)));
}

auto OneNode(std::string op, Attributes attributes = {}) {
  return [op = std::move(op), attributes = std::move(attributes)](Emitter& e, Value x) {
    return e.Emit(op, {x}, attributes);
  };
}

Value ByRms(Emitter& e, Value x, Value axes, Value epsilon) {
  return x / e.Sqrt(e.Emit("ReduceMean", {x * x, axes}) + epsilon);
}

Value Standardized(Emitter& e, Value x, Value axes, Value epsilon) {
  return ByRms(e, x - e.Emit("ReduceMean", {x, axes}), axes, epsilon);
}

// `parameters` are the scale and bias that were found; without a scale, it is ones.
Value Normalization(Emitter& e, std::string_view op, Value x, Value axes, Value epsilon, Values parameters) {
  Ints reduced = NormalizeAxes(axes.ints(), x.rank());
  std::ranges::sort(reduced);
  if (reduced.empty() || reduced != AxesFrom(reduced[0], x)) Decline("does not reduce the last axes");
  if (x.dtype() == DType::kFloat64) Decline("would take its statistics in float32");
  const Shape row = Dims(x.shape().dims().begin() + reduced[0], x.shape().dims().end());
  constexpr int64_t kLongestRow = int64_t{1} << 24;
  if (parameters.empty() && row.element_count().min() > kLongestRow) Decline("would need a scale of shape {}", row);
  if (parameters.empty()) parameters = e.Constant(Tensor::FromDoubles(x.dtype(), row.sizes(), {1}));
  for (const Value parameter : parameters) {
    if (!ProvablyEqual(parameter.shape(), row)) Decline("has a scale or bias of another shape than a row");
  }
  parameters.insert(parameters.begin(), x);
  return e.Emit(op, parameters, {{"axis", reduced[0] - x.rank()}, {"epsilon", epsilon.number()}});
}

void AddNormalizations(PatternRegistry& patterns, const std::string& name, std::string_view op,
                       Value (*normalized)(Emitter&, Value, Value, Value)) {
  patterns.Add(
      name + "-scaled",
      [=](Emitter& e, Value x, Value axes, Value epsilon, Value scale) {
        return normalized(e, x, axes, epsilon) * scale;
      },
      [=](Emitter& e, Value x, Value axes, Value epsilon, Value scale) {
        return Normalization(e, op, x, axes, epsilon, scale);
      });
  patterns.Add(name, normalized, [=](Emitter& e, Value x, Value axes, Value epsilon) {
    return Normalization(e, op, x, axes, epsilon, {});
  });
}

}  // namespace

void RegisterBuiltinPatterns(PatternRegistry& patterns) {
  patterns.Add("gelu", GeluByErf, OneNode("Gelu"));
  // For an opset below 20, on targets that have ONNX Runtime's op.
  patterns.Add("ort-gelu", GeluByErf, OneNode("com.microsoft.Gelu"));
  patterns.Add("gelu-tanh", GeluByTanh, OneNode("Gelu", {{"approximate", "tanh"}}));
  patterns.Add("gelu-factored-tanh", GeluByFactoredTanh, OneNode("Gelu", {{"approximate", "tanh"}}));

  patterns.Add("swish", [](Emitter& e, Value x) { return x * e.Sigmoid(x); }, OneNode("Swish"));
  patterns.Add(
      "swish-alpha", [](Emitter& e, Value x, Value alpha) { return x * e.Sigmoid(x * alpha); },
      [](Emitter& e, Value x, Value alpha) { return e.Emit("Swish", {x}, {{"alpha", alpha.number()}}); });
  patterns.Add(
      "hard-swish", [](Emitter& e, Value x) { return x * e.Emit("HardSigmoid", {x}, {{"alpha", 1.0 / 6}}); },
      OneNode("HardSwish"));
  patterns.Add(
      "hard-swish-clip", [](Emitter& e, Value x) { return x * e.Clip(x + 3, 0, 6) / 6; }, OneNode("HardSwish"));

  patterns.Add(
      "layer-norm-biased",
      [](Emitter& e, Value x, Value axes, Value epsilon, Value scale, Value bias) {
        return Standardized(e, x, axes, epsilon) * scale + bias;
      },
      [](Emitter& e, Value x, Value axes, Value epsilon, Value scale, Value bias) {
        return Normalization(e, "LayerNormalization", x, axes, epsilon, {scale, bias});
      });
  AddNormalizations(patterns, "layer-norm", "LayerNormalization", Standardized);
  AddNormalizations(patterns, "rms-norm", "RMSNormalization", ByRms);
}

}  // namespace opexpand::inline internal
