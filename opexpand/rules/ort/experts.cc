// ONNX Runtime's mixtures of experts, MoE and QMoE.
#include <functional>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

constexpr int kLayers = 3;  // Up, down, and the linear half of a gate.

// The rows of an input that belong to the experts in use, on one leading axis.
using Pick = std::function<Value(Value of_all_experts)>;

// Where an op has the parts of a layer.
struct Layout {
  // Real weights, [experts, outputs, inputs]; absent if the layer is.
  Value (*weights)(const Op& op, int layer, const Pick& pick);
  size_t (*bias)(int layer);
};

Value PlainWeights(const Op& op, int layer, const Pick& pick) { return pick(op.Input(2 + 2 * layer)); }

Value DequantizedWeights(const Op& op, int layer, const Pick& pick) {
  const size_t first = 2 + 3 * layer;
  if (!op.Has(first)) return {};
  Emitter& e = op.Input(first).emitter();
  if (op.String("quant_type") != "int") Decline("has weights of type {}", op.String("quant_type"));
  const int64_t bits = op.IntOr(Format("fc{}_expert_weight_bits", layer + 1), op.Int("expert_weight_bits"));
  if (bits != 2 && bits != 4 && bits != 8) Decline("has weights of {} bits", bits);
  if (op.Int("weights_prepacked") == 1) Decline("has weights that are packed for one provider");
  if (op.Int("weights_prepacked") != 0) Decline("does not say how its weights are packed");
  const Value codes = UnpackFields(pick(InputOfRank(op, first, 3)), bits, Emitter::kEnd);
  const Value given = pick(op.Input(first + 1));
  const Value scales = given.rank() == 2 ? e.Unsqueeze(given, {2}) : given;
  const size_t zero_points = 11 + layer;
  const Value zeros = op.Has(zero_points) ? e.Reshape(UnpackFields(pick(op.Input(zero_points)), bits, given.size(-1)),
                                                      e.ShapeOf(scales))
                                          : e.Full(e.ShapeOf(scales), int64_t{1} << (bits - 1), DType::kUInt8);
  const int64_t blocks = scales.static_size(2);
  if (blocks == 0 || codes.static_size(2) % blocks != 0) {
    ThrowInvalid("{} blocks don't fill a row of {} weights", blocks, codes.dim(2));
  }
  return e.CastLike(
      e.Emit("DequantizeLinear", {codes, scales, zeros}, {{"axis", 2}, {"block_size", codes.static_size(2) / blocks}}),
      op.Input(0));
}

constexpr Layout kPlain = {PlainWeights, [](int layer) -> size_t { return 3 + 2 * layer; }};
constexpr Layout kQuantized = {DequantizedWeights, [](int layer) -> size_t { return 4 + 3 * layer; }};

struct Routing {
  Value experts;  // [tokens, k]
  Value shares;
};

// As ONNX Runtime's CPU kernels: of experts with equal scores they take the last, and they skip a negative share.
Routing Route(Emitter& e, const Op& op) {
  constexpr size_t kOwnShares = 14;
  if (op.Flag("use_sparse_mixer")) Decline("has a sparse mixer");
  const Value scores = InputOfRank(op, 1, 2);
  const Value ranked =
      e.EmitMany("TopK", {Flip(scores, 1), e.List({Positive(op, "k", scores.dim(1).max())})}, {{"axis", 1}}, 2)[1];
  const Value experts = scores.size(1) - 1 - ranked;
  const Value shares = e.GatherElements(op.Has(kOwnShares) ? op.Input(kOwnShares) : e.Softmax(scores), experts, 1);
  const bool normalizes = op.Flag("normalize_routing_weights") || (op.HasAttr("quant_type") && !op.Has(kOwnShares));
  const Value normal = normalizes ? shares / e.ReduceSum(shares, {1}) : shares;
  return {experts, op.Has(kOwnShares) ? e.Max(normal, 0) : normal};
}

Value SwiGlu(Emitter& e, const Op& op, Value gate, Value linear) {
  const auto swish = [&](Value x) { return x * e.Sigmoid(x * op.Float("activation_alpha")); };
  if (!op.HasAttr("swiglu_limit")) return swish(gate) * (linear + op.Float("activation_beta"));
  const float limit = op.Float("swiglu_limit");
  return (op.Flag("swiglu_limit_after_activation") ? e.Min(swish(gate), limit) : swish(e.Min(gate, limit))) *
         (e.Clip(linear, -limit, limit) + op.Float("activation_beta"));
}

// `linear` is absent unless the op has a third layer.
Value Activate(Emitter& e, const Op& op, Value x, Value linear) {
  const std::string& name = op.String("activation_type");
  if (name == "swiglu") {
    const int64_t fusion = op.Int("swiglu_fusion");
    if ((fusion == 0) != linear.present()) {
      Decline("has swiglu_fusion {} {} a third layer", fusion, linear.present() ? "with" : "without");
    }
    if (fusion == 0) return SwiGlu(e, op, x, linear);
    if (fusion == 1) return SwiGlu(e, op, e.Slice(x, -1, 0, Emitter::kEnd, 2), e.Slice(x, -1, 1, Emitter::kEnd, 2));
    return SwiGlu(e, op, e.Slice(x, -1, 0, x.size(-1) / 2), e.Slice(x, -1, x.size(-1) / 2));
  }
  if (name == "silu") return linear.present() ? e.Emit("Swish", {x}) * linear : e.Emit("Swish", {x});
  if (linear.present()) Decline("has a third layer with the activation '{}'", name);
  if (name == "gelu") return e.Emit("Gelu", {x}, {{"approximate", "tanh"}});
  if (name != "relu" && name != "identity") Decline("has the activation '{}'", name);
  return name == "relu" ? e.Relu(x) : x;
}

// From [experts or 1, tokens, hidden] to [experts, tokens, hidden].
Value RunExperts(Emitter& e, const Op& op, const Layout& layout, const Pick& pick, Value x) {
  const auto apply = [&](int layer, Value input) {
    const Value weights = layout.weights(op, layer, pick);
    if (!weights.present()) return weights;
    const Value bias = pick(op.Input(layout.bias(layer)));
    return Plus(e.MatMul(input, e.SwapAxes(weights, 1, 2)), bias.present() ? e.Unsqueeze(bias, {1}) : bias);
  };
  return apply(1, Activate(e, op, apply(0, x), apply(kLayers - 1, x)));
}

// For so few tokens that their experts' weights are fewer than all.
Value ChosenExperts(Emitter& e, const Op& op, const Layout& layout) {
  const Value x = e.MergeAxes(op.Input(0), 0, op.Input(0).rank() - 1);
  const int64_t k = Positive(op, "k", INT32_MAX);
  if (x.static_size(0) >= op.Input(1).static_size(1) / k) Decline("its tokens may use most experts");
  const auto [experts, shares] = Route(e, op);
  const Pick pick = [&, chosen = e.MergeAxes(experts, 0)](Value all) {
    return all.present() ? e.Gather(all, chosen) : all;
  };
  const Value copies = e.Expand(e.Unsqueeze(x, {1}), {x.size(0), k, x.size(1)});
  const Value y = RunExperts(e, op, layout, pick, e.Reshape(copies, {x.size(0) * k, 1, x.size(1)}));
  return e.Reshape(e.ReduceSum(e.Reshape(y, e.ShapeOf(copies)) * e.Unsqueeze(shares, {2}), {1}),
                   e.ShapeOf(op.Input(0)));
}

// Every expert runs on every token, so that no shape depends on the routing.
Value AllExperts(Emitter& e, const Op& op, const Layout& layout) {
  const Value x = e.MergeAxes(op.Input(0), 0, op.Input(0).rank() - 1);
  const auto [experts, shares] = Route(e, op);
  const Value y = RunExperts(e, op, layout, [](Value all) { return all; }, e.Unsqueeze(x, {0}));
  const Value share = e.ReduceSum(e.Where(Iota(e, op.Input(1).size(1), 2) == experts, shares, 0), {2});
  // An expert that is not chosen may overflow.
  return e.Reshape(e.ReduceSum(e.Where(share == 0, 0, y * share), {0}), e.ShapeOf(op.Input(0)));
}

// By default, each provider reads the weights in its own layout: the CPU's plainly, and CUDA's shuffled for its
// kernels. Nothing in the file tells which was meant.
Values WithPlainLayout(Emitter& e, const Op& op) {
  if (op.Int("weights_prepacked") != -1) Decline("says how its weights are packed");
  return e.Emit(op.name(), op.Inputs(), Attributes(op.attributes()).Set("weights_prepacked", 0));
}

// CUDA has no kernel for float32.
Values PlainUnlessForCuda(Emitter& e, const Op& op) {
  if (IsHalf(op.Input(0).dtype()) && op.Int("weights_prepacked") == -1) {
    Decline("its weights may be packed for CUDA; if they are not, set weights_prepacked = 0");
  }
  return WithPlainLayout(e, op);
}

OpSignature& DeclareMixture(RuleRegistry& rules, std::string_view op) {
  return rules.Declare(op)
      .Input("input")
      .Input("router_probs")
      .Output("output")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .Attr("k", 1)
      .Attr("normalize_routing_weights", 0)
      .Attr("use_sparse_mixer", 0)
      .Attr("activation_type", "relu")
      .Attr("activation_alpha", 1.0)
      .Attr("activation_beta", 0.0)
      .Attr("swiglu_fusion", 0)
      .OptionalAttr("swiglu_limit", AttributeKind::kFloat)
      .Attr("swiglu_limit_after_activation", 0)
      .Traits({OpTrait::kDiscontinuous});
}

Rule& AddMixtureRules(RuleRegistry& rules, std::string_view op, const Layout& layout) {
  rules.Add(op, "chosen-experts", [&layout](Emitter& e, const Op& node) { return ChosenExperts(e, node, layout); })
      .ComputeInFloat32();
  return rules.Add(op, "all-experts", [&layout](Emitter& e, const Op& node) { return AllExperts(e, node, layout); })
      .ComputeInFloat32();
}

}  // namespace

void AddOrtExpertRules(RuleRegistry& rules) {
  OpSignature& plain = DeclareMixture(rules, "com.microsoft.MoE");
  OpSignature& quantized = DeclareMixture(rules, "com.microsoft.QMoE");
  for (int layer = 1; layer <= kLayers; ++layer) {
    const Arity arity = layer < kLayers ? Arity::kRequired : Arity::kOptional;
    plain.Input(Format("fc{}_experts_weights", layer), "T", arity).OptionalInput(Format("fc{}_experts_bias", layer));
    quantized.Input(Format("fc{}_experts_weights", layer), "Q", arity)
        .OptionalInput(Format("fc{}_scales", layer), "S")
        .OptionalInput(Format("fc{}_experts_bias", layer))
        .OptionalAttr(Format("fc{}_expert_weight_bits", layer), AttributeKind::kInt);
  }
  for (int layer = 1; layer <= kLayers; ++layer) quantized.OptionalInput(Format("fc{}_zero_points", layer), "Q");
  quantized.OptionalInput("router_weights")
      .Attr("expert_weight_bits", 4)
      .OptionalAttr("block_size", AttributeKind::kInt)
      .Attr("quant_type", "int")
      .Attr("weights_prepacked", -1)
      .Attr("accuracy_level", 0)
      .Latitude("accuracy_level", 0)
      .Traits({OpTrait::kReinterpretsBits});  // Its type tells the layout of its weights.
  quantized.traits.packed_weights = {"expert_weight_bits", {{2, 3, 11}, {5, 6, 12}, {8, 9, 13}}};

  AddMixtureRules(rules, "com.microsoft.MoE", kPlain)
      .Sample(R"((T[n,4] x, T[n,6] p, T[6,6,4] up, T[6,6] b, T[6,4,3] down, T[6,4] c) => (y) {
        y = com.microsoft.MoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1, swiglu_limit = 1.5,
          activation_alpha = 1.7, activation_beta = 1.0, normalize_routing_weights = 1>(x, p, up, b, down, c) })")
      .Sample(R"((T[1,2,4] x, T[3,5,4] up, T[3,4,5] down) => (y) <T[2,3] p = {0, 0, 0, 0, 0, 0}> {
        y = com.microsoft.MoE<k = 2, activation_type = "gelu">(x, p, up, "", down) })");
  rules.Add("com.microsoft.QMoE", "plain-layout", PlainUnlessForCuda);
  rules.Add("com.microsoft.QMoE", "assumed-layout", WithPlainLayout)
      .Approximate("is wrong if the weights are packed for CUDA");
  AddMixtureRules(rules, "com.microsoft.QMoE", kQuantized)
      .Sample(R"((float[n,32] x, float[n,6] p, uint8[6,64,16] up, float[6,64,2] s, uint8[6,32,16] down, float[6,32,2] t,
        uint8[6,64,1] z, uint8[6,32,1] u) => (y) {
        y = com.microsoft.QMoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1, swiglu_limit = 7.0, block_size = 16,
          weights_prepacked = 0,          normalize_routing_weights = 1>(x, p, up, s, "", down, t, "", "", "", "", z, u) })")
      .Sample(
          R"((float[n,8] x, float[n,4] p, uint8[4,16,8] up, float[4,16] s, float[4,16] b, uint8[4,8,8] down, float[4,8] t) => (y) {
        y = com.microsoft.QMoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1, expert_weight_bits = 8, weights_prepacked = 0>(
          x, p, up, s, b, down, t) })")
      .Sample(
          R"((float[n,8] x, float[n,4] p, uint8[4,16,4] up, float[4,16] s, uint8[4,8,4] down, float[4,8] t, float[n,4] w) => (y) {
        y = com.microsoft.QMoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1>(
          x, p, up, s, "", down, t, "", "", "", "", "", "", "", w) })");
}

}  // namespace opexpand::inline internal
