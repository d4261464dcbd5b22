// Inference for the ops that broadcast their inputs or keep their first input's shape.
#include <algorithm>
#include <numeric>

#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/operands.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// One element of the result, from the matching one of each input.
using ElementFunction = std::function<Dim(const Dims& x, DType dtype)>;

// An op that takes any number of inputs needs one, and none of them can be left out.
Shape BroadcastOperands(const Call& call) {
  for (size_t i = 0; i < std::max<size_t>(call.inputs.size(), 1); ++i) {
    if (!call.Has(i)) ThrowInvalid("lacks input {}", i);
  }
  return BroadcastInputs(call);
}

Abstract Elementwise(const Call& call, const ElementFunction& function) {
  Abstract result{.dtype = SignatureOutputType(call, 0), .shape = BroadcastOperands(call)};
  const auto has_elements = [](const Abstract* input) { return input != nullptr && input->elements; };
  if (std::ranges::none_of(call.inputs, has_elements) || !result.CanCarryElements()) return result;
  std::vector<Dims> operands(ElementCount(result.shape.sizes()));
  for (size_t input = 0; input < call.inputs.size(); ++input) {
    const std::optional<Dims> elements = BroadcastElements(call.Input(input), result.shape);
    if (!elements) return result;
    for (size_t i = 0; i < operands.size(); ++i) operands[i].push_back((*elements)[i]);
  }
  result.elements.emplace();
  for (const Dims& x : operands) result.elements->push_back(function(x, result.dtype));
  return result;
}

Dim Truth(bool always, bool never) { return Dim::Between(always ? 1 : 0, never ? 0 : 1); }

// Has the sign of a - b.
Dim Difference(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.min() < b.min() ? -1 : a.min() > b.min() ? 1 : 0;
  return a - b;
}

Dim IsLess(const Dim& a, const Dim& b) {
  const Dim difference = Difference(a, b);
  return Truth(difference.max() < 0, difference.min() >= 0);
}

Dim IsEqual(const Dim& a, const Dim& b) {
  const Dim difference = Difference(a, b);
  return Truth(difference.Is(0), !difference.MayBe(0));
}

Dim Negated(const Dim& a, DType dtype) { return MultiplyElements(a, -1, dtype); }

// Rounds towards zero.
Dim Quotient(const Dim& a, const Dim& b, DType dtype) {
  if (b.Is(-1)) return Negated(a, dtype);
  if (a.is_static() && b.is_static() && !b.Is(0)) return a.min() / b.min();
  if (b.Is(1) || (a.min() >= 0 && b.min() >= 0)) return FloorDiv(a, b);
  return a.max() <= 0 && b.min() >= 0 ? CeilDiv(a, b) : Dim::AnyInteger();
}

// Has the sign of a if `truncated`, else that of b.
Dim Remainder(const Dim& a, const Dim& b, bool truncated) {
  if (a.is_static() && b.is_static() && !b.Is(0)) {
    const int64_t rest = b.Is(-1) ? 0 : a.min() % b.min();
    return !truncated && rest != 0 && (rest < 0) != (b.min() < 0) ? rest + b.min() : rest;
  }
  if (b.min() <= 0 || (truncated && a.min() < 0)) return Dim::AnyInteger();
  return (a - FloorDiv(a, b) * b).Clamped(0, b.max() - 1);
}

void RegisterArithmetic(CppInfer& infer) {
  const auto add = [&](std::string_view op, Dim (*function)(const Dims&, DType)) {
    RegisterSimple(infer, {op}, [function](const Call& call) { return Elementwise(call, function); });
  };
  add("Add", [](const Dims& x, DType dtype) { return AddElements(x[0], x[1], dtype); });
  add("Sub", [](const Dims& x, DType dtype) { return AddElements(x[0], Negated(x[1], dtype), dtype); });
  add("Mul", [](const Dims& x, DType dtype) { return MultiplyElements(x[0], x[1], dtype); });
  add("Div", [](const Dims& x, DType dtype) { return Quotient(x[0], x[1], dtype); });
  add("Neg", [](const Dims& x, DType dtype) { return Negated(x[0], dtype); });
  add("Abs", [](const Dims& x, DType dtype) { return x[0].min() >= 0 ? x[0] : Max(x[0], Negated(x[0], dtype)); });
  add("Min", [](const Dims& x, DType) {
    return std::accumulate(x.begin() + 1, x.end(), x[0], [](const Dim& a, const Dim& b) { return Min(a, b); });
  });
  add("Max", [](const Dims& x, DType) {
    return std::accumulate(x.begin() + 1, x.end(), x[0], [](const Dim& a, const Dim& b) { return Max(a, b); });
  });
  add("Equal", [](const Dims& x, DType) { return IsEqual(x[0], x[1]); });
  add("Less", [](const Dims& x, DType) { return IsLess(x[0], x[1]); });
  add("Greater", [](const Dims& x, DType) { return IsLess(x[1], x[0]); });
  add("LessOrEqual", [](const Dims& x, DType) { return 1 - IsLess(x[1], x[0]); });
  add("GreaterOrEqual", [](const Dims& x, DType) { return 1 - IsLess(x[0], x[1]); });
  add("Not", [](const Dims& x, DType) { return IsEqual(x[0], 0); });
  add("And",
      [](const Dims& x, DType) { return Min(CastElement(x[0], DType::kBool), CastElement(x[1], DType::kBool)); });
  add("Or", [](const Dims& x, DType) { return Max(CastElement(x[0], DType::kBool), CastElement(x[1], DType::kBool)); });
  add("Xor", [](const Dims& x, DType) { return 1 - IsEqual(x[0], x[1]); });
  add("Where", [](const Dims& x, DType) { return x[0].Is(0) ? x[2] : x[0].MayBe(0) ? Either(x[1], x[2]) : x[1]; });
  RegisterSimple(infer, {"Mod"}, [](const Call& call) {
    return Elementwise(call, [&](const Dims& x, DType) { return Remainder(x[0], x[1], call.op.Flag("fmod")); });
  });
  RegisterSimple(infer, {"BitShift", "StringConcat"}, [](const Call& call) {
    RequireOneOf(call.op, "direction", {"LEFT", "RIGHT"});
    return Abstract{.shape = BroadcastOperands(call)};
  });
}

Abstract CastTo(const Abstract& input, DType dtype) {
  Abstract result{.dtype = dtype, .shape = input.shape, .elements = input.elements};
  if (result.elements && dtype != input.dtype) {
    for (Dim& element : *result.elements) element = CastElement(element, dtype);
  }
  return result;
}

Abstract SameShape(const Call& call) { return {.shape = call.Input(0).shape}; }

// The dtype that an attribute names, where it is given and not 0.
DType DTypeOr(const Call& call, std::string_view attribute, DType fallback) {
  return call.op.IntOr(attribute, 0) != 0 ? call.op.DTypeAttr(attribute) : fallback;
}

Abstract InferCast(const Call& call) {
  const DType dtype = call.op.DTypeAttr("to");
  if (dtype == DType::kUnknown) ThrowInvalid("attribute 'to' is 0, which is no type");
  return CastTo(call.Input(0), dtype);
}

Abstract InferPRelu(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const Shape& slope = call.Input(1).shape;
  if (shape.has_rank() && slope.has_rank() && !Both(BroadcastInputs(call), shape)) {
    ThrowInvalid("a slope of shape {} does not broadcast to {}", slope, shape);
  }
  return {.shape = shape};
}

Abstract InferAlongAxis(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  if (shape.has_rank()) NormalizeAxis(call.op.Int("axis"), shape.rank());
  return {.shape = shape};
}

Abstract InferCumulative(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const Dim axis = ScalarInput(call, 1);
  RequireRank(call, 0, 1);
  if (shape.has_rank() && axis.is_static()) NormalizeAxis(axis.size(), shape.rank());
  return {.shape = shape};
}

Abstracts InferLayerNormalization(const Call& call, const ExpanderInfer& /*infer*/) {
  Abstract statistic{.dtype = call.op.DTypeAttr("stash_type")};
  if (const Shape& shape = call.Input(0).shape; shape.has_rank()) {
    Dims dims = shape.dims();
    std::fill(dims.begin() + NormalizeAxis(call.op.Int("axis"), shape.rank()), dims.end(), 1);
    statistic.shape = std::move(dims);
  }
  return {SameShape(call), statistic, statistic};
}

void RegisterSameShape(CppInfer& infer) {
  RegisterSimple(infer, {"PRelu"}, InferPRelu);
  RegisterSimple(infer, {"Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "RMSNormalization"}, InferAlongAxis);
  RegisterSimple(infer, {"CumSum", "CumProd"}, InferCumulative);
  infer.Register("LayerNormalization", InferLayerNormalization);
  infer.Register("Dropout", [](const Call& call, const ExpanderInfer&) { return Abstracts(2, SameShape(call)); });
  infer.Register("BatchNormalization", [](const Call& call, const ExpanderInfer&) {
    return Abstracts{SameShape(call), call.Input(3).type(), call.Input(4).type()};
  });
}

void RegisterConversions(CppInfer& infer) {
  RegisterSimple(infer, {"Cast"}, InferCast);
  RegisterSimple(infer, {"CastLike"}, [](const Call& call) { return CastTo(call.Input(0), call.Input(1).dtype); });
  RegisterSimple(infer, {"BitCast"}, [](const Call& call) { return InferCast(call).type(); });
  RegisterSimple(infer, {"Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"}, [](const Call& call) {
    return Abstract{.dtype = DTypeOr(call, "dtype", call.Input(0).dtype), .shape = call.Input(0).shape};
  });
  RegisterSimple(infer, {"QuantizeLinear"}, [](const Call& call) {
    const DType dtype = DTypeOr(call, "output_dtype", call.Has(2) ? call.Input(2).dtype : DType::kUInt8);
    return Abstract{.dtype = dtype, .shape = call.Input(0).shape};
  });
  RegisterSimple(infer, {"DequantizeLinear"}, [](const Call& call) {
    return Abstract{.dtype = DTypeOr(call, "output_dtype", call.Input(1).dtype), .shape = call.Input(0).shape};
  });
  infer.Register("DynamicQuantizeLinear", [](const Call& call, const ExpanderInfer&) {
    return Abstracts{SameShape(call), {.shape = Shape::Scalar()}, {.shape = Shape::Scalar()}};
  });
}

}  // namespace

std::optional<Abstract> InferByTraits(const Call& call) {
  using enum OpTrait;
  const OpSignature& signature = call.op.signature();
  const bool tells_shape = call.op.Is(kElementwise) || call.op.Is(kKeepsShape) || call.op.Is(kReduces);
  if (!tells_shape || signature.outputs.size() != 1) return std::nullopt;
  // Where the signature leaves the dtype open, a rule has to tell.
  const std::string& group = signature.outputs[0].group;
  const bool follows_input = !group.empty() && std::ranges::count(signature.inputs, group, &Parameter::group) > 0;
  if (!follows_input && SignatureOutputType(call, 0) == DType::kUnknown) return std::nullopt;
  if (call.op.Is(kReduces)) return Abstract{.shape = ReducedShape(call)};
  return call.op.Is(kBroadcasts) ? Abstract{.shape = BroadcastOperands(call)} : SameShape(call);
}

void RegisterElementwiseInference(CppInfer& infer) {
  RegisterArithmetic(infer);
  RegisterSameShape(infer);
  RegisterConversions(infer);
}

}  // namespace opexpand::inline internal
