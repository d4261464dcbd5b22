// ONNX Runtime's QLinear ops, and ONNX's two, as units: DequantizeLinear, the op on floats, and QuantizeLinear.
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

constexpr DTypeSet kBytes = {DType::kInt8, DType::kUInt8};

// Opsets before 13, and most backends, take a single scale only as a scalar.
Value AsParameter(Value x) { return x.present() && x.shape().element_count().Is(1) ? x.emitter().Reshape(x, {}) : x; }

Value Linear(std::string_view op, Value x, Value scale, Value zero_point, int64_t axis) {
  const Value parameter = AsParameter(scale);
  if (parameter.rank() > 1) Decline("it has scales of shape {}", scale.shape());
  const Attributes attributes = parameter.rank() == 0 ? Attributes() : Attributes{{"axis", axis}};
  Emitter& e = x.emitter();
  const Value zeros = zero_point.present() ? e.Expand(AsParameter(zero_point), e.ShapeOf(parameter)) : zero_point;
  return e.Emit(op, {x, parameter, zeros}, attributes);
}

// Of the codes, scale and zero point in the inputs from `first` on.
Value Real(const Op& op, size_t first, int64_t axis = 1) {
  return Linear("DequantizeLinear", op.Input(first), op.Input(first + 1), op.Input(first + 2), axis);
}

// With the scale and zero point from `first` on. Without a zero point, the codes have the type of `like`.
Value Codes(const Op& op, size_t first, Value y, Value like, int64_t axis = 1) {
  Emitter& e = y.emitter();
  return Linear("QuantizeLinear", y, op.Input(first), op.Has(first + 1) ? op.Input(first + 1) : e.CastLike(0, like),
                axis);
}

// A bias counts in the product of the two scales.
Value RealBias(Value bias, Value scale) {
  return bias.present() ? Linear("DequantizeLinear", bias, scale, {}, bias.rank() - 1) : bias;
}

Value ChannelsFirst(const Op& op, Value x) {
  return op.IntOr("channels_last", 0) != 0 ? x.emitter().MoveAxis(x, -1, 1) : x;
}
Value ChannelsBack(const Op& op, Value y) {
  return op.IntOr("channels_last", 0) != 0 ? y.emitter().MoveAxis(y, 1, -1) : y;
}
Attributes FloatOpAttributes(const Op& op) { return Attributes(op.attributes()).Erase("channels_last"); }

Value Conv(Emitter& e, const Op& op) {
  const Value bias = RealBias(op.Input(8), AsParameter(op.Input(1)) * op.Input(4));
  const Value y = e.Emit("Conv", {ChannelsFirst(op, Real(op, 0)), Real(op, 3, 0), bias}, FloatOpAttributes(op));
  return Codes(op, 6, ChannelsBack(op, y), op.Input(0));
}

Value MatMul(Emitter& e, const Op& op) {
  return Codes(op, 6, e.MatMul(Real(op, 0, -2), Real(op, 3, -1)), op.Input(0), -2);
}

Value Gemm(Emitter& e, const Op& op) {
  const Value scale = AsParameter(op.Input(1)) * op.Input(4) * op.Float("alpha");
  const Value bias =
      op.Has(6) && !scale.shape().element_count().Is(1) && (op.Input(6).rank() == 0 || op.Input(6).dim(-1).Is(1))
          ? e.Cast(op.Input(6), DType::kFloat32) * scale
          : RealBias(op.Input(6), scale);
  const Value y = e.Emit("Gemm", {Real(op, 0), Real(op, 3, op.Flag("transB") ? 0 : 1), bias}, op.attributes());
  return op.Has(7) ? Codes(op, 7, y, op.Input(0)) : y;
}

Value Concat(Emitter& e, const Op& op) {
  if (op.Inputs().size() % 3 != 2 || op.Inputs().size() < 5) ThrowInvalid("its parts must come in threes");
  Values parts;
  for (size_t first = 2; first < op.Inputs().size(); first += 3) parts.push_back(Real(op, first));
  return Codes(op, 0, e.Concat(parts, op.Int("axis")), op.Input(2));
}

Value Softmax(Emitter& e, const Op& op) {
  const Attributes attributes = {{"axis", op.Int("axis")}, {"flatten", op.Int("opset") < 13}};
  return Codes(op, 3, e.Emit("Softmax", {Real(op, 0)}, attributes), op.Input(0));
}

OpSignature& WithParameters(OpSignature& op, const std::string& name, const std::string& group = "T") {
  return op.Input(name + "_scale", "S")
      .OptionalInput(name + "_zero_point", group)
      .Types("S", {DType::kFloat32})
      .Types(group, kBytes);
}

OpSignature& WithOperand(OpSignature& op, const std::string& name, const std::string& group = "T") {
  return WithParameters(op.Input(name, group), name, group).Traits({OpTrait::kRoundsToGrid});
}

OpSignature& WithWindow(OpSignature& op) {
  for (const char* name : {"kernel_shape", "pads", "strides"}) op.OptionalAttr(name, AttributeKind::kInts);
  return op.Attr("auto_pad", "NOTSET").Attr("channels_last", 0);
}

// The scale s makes every sum exact, and t puts none on a tie, so that no rounding can differ.
std::string Sample(std::string_view inputs, std::string_view call, std::string_view constants = "") {
  return Format(
      "({}) => (y) <float s = {{0.03125}}, float t = {{0.171}}, uint8 z = {{120}}{}> {{ y = com.microsoft.{} }}",
      inputs, constants, call);
}

void AddUnaryRules(RuleRegistry& rules) {
  const auto add = [&](const std::string& name, std::string_view inputs, std::string_view attributes) -> OpSignature& {
    const std::string op_name = "com.microsoft.QLinear" + name;
    OpSignature& signature = WithParameters(WithOperand(rules.Declare(op_name), "X"), "Y").Output("Y");
    const auto body = [name](Emitter& e, const Op& op) {
      return Codes(op, 3, ChannelsBack(op, e.Emit(name, {ChannelsFirst(op, Real(op, 0))}, FloatOpAttributes(op))),
                   op.Input(0));
    };
    rules.Add(op_name, "unit", name == "Softmax" ? RuleBody(Softmax) : body)
        .Sample(Sample(inputs, Format("QLinear{}{}(x, s, z, u, z)", name, attributes), ", float u = {0.0078125}"));
    return signature;
  };
  add("Sigmoid", "uint8[n,5] x", "");
  add("LeakyRelu", "uint8[n,5] x", "<alpha = 0.25>").Attr("alpha", 0.01);
  add("Softmax", "uint8[2,3,2] x", "<axis = 1, opset = 13>")
      .Attr("axis", -1)
      .RequiredAttr("opset", AttributeKind::kInt);
  add("GlobalAveragePool", "uint8[n,2,2,3] x", "<channels_last = 1>").Attr("channels_last", 0);
  WithWindow(add("AveragePool", "uint8[n,2,4,4] x", "<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>"))
      .Attr("ceil_mode", 0)
      .Attr("count_include_pad", 0);
}

}  // namespace

void AddQuantizedUnitRules(RuleRegistry& rules) {
  rules.Add("QLinearConv", "unit", Conv);
  rules.Add("QLinearMatMul", "unit", MatMul);
  AddUnaryRules(rules);

  for (const std::string name : {"Add", "Mul"}) {
    const std::string op_name = "com.microsoft.QLinear" + name;
    WithParameters(WithOperand(WithOperand(rules.Declare(op_name), "A"), "B"), "C").Output("C");
    const auto body = [name](Emitter& e, const Op& op) {
      return Codes(op, 6, e.Emit(name, {Real(op, 0), Real(op, 3)}), op.Input(0));
    };
    rules.Add(op_name, "unit", body)
        .Sample(Sample("uint8[n,3] a, uint8[3] b", Format("QLinear{}(a, s, z, b, s, z, t, z)", name)));
  }

  OpSignature& where = rules.Declare("com.microsoft.QLinearWhere").Input("condition", "B").Types("B", {DType::kBool});
  WithParameters(WithOperand(WithOperand(where, "X"), "Y"), "Z").Output("Z");
  rules
      .Add("com.microsoft.QLinearWhere", "unit",
           [](Emitter& e, const Op& op) {
             return Codes(op, 7, e.Where(op.Input(0), Real(op, 1), Real(op, 4)), op.Input(1));
           })
      .Sample(Sample("bool[n,3] c, uint8[n,3] a, uint8[n,3] b", "QLinearWhere(c, a, s, z, b, t, z, t, z)"));

  rules.Declare("com.microsoft.QLinearConcat")
      .Input("Y_scale", "S")
      .Input("Y_zero_point")
      .Input("inputs", "", Arity::kVariadic)
      .Output("Y")
      .Types("S", {DType::kFloat32})
      .Types("T", kBytes)
      .RequiredAttr("axis", AttributeKind::kInt)
      .Traits({OpTrait::kRoundsToGrid});
  rules.Add("com.microsoft.QLinearConcat", "unit", Concat)
      .Sample(Sample("uint8[n,3] a, uint8[n,2] b", "QLinearConcat<axis = 1>(t, z, a, s, z, b, t, z)"));

  OpSignature& conv = WithOperand(WithOperand(rules.Declare("com.microsoft.QLinearConv"), "x", "X"), "w", "W");
  WithWindow(WithParameters(conv, "y", "Y"))
      .OptionalInput("B", "B")
      .Output("y", "Y")
      .Types("B", {DType::kInt32})
      .OptionalAttr("dilations", AttributeKind::kInts)
      .Attr("group", 1)
      .MultipliesBytes(3, 5);
  rules.Add("com.microsoft.QLinearConv", "unit", Conv)
      .Sample(Sample("uint8[n,3,3,2] x, uint8[2,2,2,2] w", "QLinearConv<channels_last = 1>(x, s, z, w, s, z, t, z, b)",
                     ", int32[2] b = {700, -90}"));

  WithOperand(WithOperand(rules.Declare("com.microsoft.QGemm"), "A", "A"), "B", "B")
      .OptionalInput("C", "C")
      .OptionalInput("y_scale", "S")
      .OptionalInput("y_zero_point", "Z")
      .Output("Y", "")
      .Types("C", {DType::kInt32})
      .Attr("alpha", 1.0)
      .Attr("transA", 0)
      .Attr("transB", 0)
      .MultipliesBytes(3, 5);
  rules.Add("com.microsoft.QGemm", "unit", Gemm)
      .Sample(Sample("uint8[n,3] a, uint8[2,3] w", "QGemm<transB = 1>(a, s, z, w, s, z, b, t, z)",
                     ", int32[2] b = {700, -90}"))
      .Sample(Sample("uint8[3,n] a, uint8[3,2] w", "QGemm<transA = 1, alpha = 0.5>(a, s, z, w, u, v, b)",
                     ", float[2] u = {0.5, 0.25}, uint8[2] v = {3, 130}, int32[2] b = {700, -90}"));
}

}  // namespace opexpand::inline internal
