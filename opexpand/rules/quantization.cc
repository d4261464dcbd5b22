// Quantisation, and the products of quantised operands.
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

bool IsPerTensor(Value parameter) { return parameter.shape().element_count().Is(1); }

// A scale or zero point, shaped to broadcast along `axis` of a tensor of that rank.
Value PerAxis(Value parameter, int64_t axis, int64_t rank) {
  Emitter& e = parameter.emitter();
  if (IsPerTensor(parameter)) return e.Reshape(parameter, {});
  return parameter.rank() != 1 ? parameter : e.Unsqueeze(parameter, AxisRange(1, rank - NormalizeAxis(axis, rank)));
}

// The scale or zero point of a QuantizeLinear or DequantizeLinear, for each element of its input.
Value PerElement(Emitter& e, const Op& op, Value parameter) {
  const Value x = op.Input(0);
  if (IsPerTensor(parameter)) return e.Reshape(parameter, {});
  if (op.Int("block_size") < 0) ThrowInvalid("block_size is {}", op.Int("block_size"));
  if (!op.Flag("block_size")) return PerAxis(parameter, op.Int("axis"), x.rank());
  return e.Gather(parameter, e.Range(0, x.size(op.Int("axis"))) / op.Int("block_size"), op.Int("axis"));
}

DType OutputType(const Op& op, DType otherwise) {
  return op.Flag("output_dtype") ? op.DTypeAttr("output_dtype") : otherwise;
}

// Rounds ties to even, shifts and saturates.
Value Requantize(Emitter& e, Value x, Value zero_point, DType dtype) {
  if (!IsInteger(dtype) || BitWidth(dtype) > 16) Decline("quantises to {}", dtype);
  const Value rounded = e.Round(e.Cast(x, DType::kFloat32));
  const Value shifted = zero_point.present() ? rounded + e.CastLike(zero_point, rounded) : rounded;
  return e.Cast(e.Clip(shifted, LowestValue(dtype), LargestValue(dtype)), dtype);
}

Values QuantizeLinear(Emitter& e, const Op& op) {
  DType precision = op.Flag("precision") ? op.DTypeAttr("precision") : op.Input(1).dtype();
  if (!IsFloat(precision)) precision = DType::kFloat32;
  const Value quotient = e.Cast(op.Input(0), precision) / PerElement(e, op, e.Cast(op.Input(1), precision));
  return Requantize(e, quotient, op.Has(2) ? PerElement(e, op, op.Input(2)) : Value(),
                    op.Has(2) ? op.Input(2).dtype() : OutputType(op, DType::kUInt8));
}

Values DequantizeLinear(Emitter& e, const Op& op) {
  const auto real = [&](int i) { return e.Cast(op.Input(i), DType::kFloat32); };
  const Value centred = op.Has(2) ? real(0) - PerElement(e, op, real(2)) : real(0);
  return e.Cast(centred * PerElement(e, op, real(1)), OutputType(op, op.Input(1).dtype()));
}

// Opsets before 21 have no blocks, but each block can be a row with a scale of its own.
Values BlocksAsRows(Emitter& e, const Op& op) {
  const int64_t axis = op.Int("axis");
  const int64_t block = op.Int("block_size");
  if (block <= 0 || !op.Input(0).is_constant() || op.Input(0).static_size(axis) % block != 0) {
    Decline("is not a weight of whole blocks");
  }
  const auto flat = [&](int i) { return op.Has(i) ? e.MergeAxes(e.MoveAxis(op.Input(i), axis, -1), 0) : Value(); };
  const Value moved = e.MoveAxis(op.Input(0), axis, -1);
  const Value rows = e.Emit("DequantizeLinear", {e.Reshape(moved, {flat(1).size(0), block}), flat(1), flat(2)},
                            {{"axis", 0}, {"output_dtype", op.Int("output_dtype")}});
  return e.MoveAxis(e.Reshape(rows, e.ShapeOf(moved)), -1, axis);
}

// Each block gets an axis, along which its scale broadcasts.
Values BroadcastBlocks(Emitter& e, const Op& op) {
  const int64_t block = op.Int("block_size");
  if (block <= 0 || IsPerTensor(op.Input(1))) Decline("has no blocks");
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  const int64_t size = op.Input(0).static_size(axis);
  if (size % block != 0) Decline("ends within a block");
  const auto real = [&](int i) { return e.Cast(op.Input(i), DType::kFloat32); };
  const Value codes = e.ReshapeAxes(real(0), axis, axis + 1, {size / block, block});
  const Value centred = op.Has(2) ? codes - e.Unsqueeze(real(2), {axis + 1}) : codes;
  const Value values = e.ReshapeAxes(centred * e.Unsqueeze(real(1), {axis + 1}), axis, axis + 2, {size});
  return e.Cast(values, OutputType(op, op.Input(1).dtype()));
}

Values DynamicQuantizeLinear(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Value low = e.Min(e.ReduceMin(x, AxisRange(0, x.rank()), false), 0);
  const Value range = e.Max(e.ReduceMax(x, AxisRange(0, x.rank()), false), 0) - low;
  // All zeros would divide by zero.
  const Value scale = e.Where(range > 0, range / 255, 1);
  const Value zero_point = Requantize(e, 0 - low / scale, Value(), DType::kUInt8);
  return {e.Emit("QuantizeLinear", {x, scale, zero_point}), scale, zero_point};
}

Value Centred(Emitter& e, Value x, Value zero_point, int64_t axis, DType dtype) {
  return zero_point.present() ? e.Cast(x, dtype) - PerAxis(e.Cast(zero_point, dtype), axis, x.rank())
                              : e.Cast(x, dtype);
}

// The exact int32 result of a float32 product with that many terms in each sum. Sums of integers are exact below 2^24,
// so where they might pass that, operands in [-255, 255] are split into digits of base 16.
Value ExactProduct(Emitter& e, Value a, Value b, int64_t terms, const std::function<Value(Value, Value)>& product) {
  constexpr int64_t kExact = 1 << 24;
  if (terms > kExact / 16 / 16) Decline("sums {} terms, too many for float32", terms);
  const auto by_digits = [&](Value x, bool split, const std::function<Value(Value)>& with) {
    if (!split) return with(x);
    const Value high = e.Floor(x / 16);
    return with(high) * 16 + with(x - high * 16);
  };
  return by_digits(a, terms > kExact / 255 / 255, [&](Value x) {
    return by_digits(b, terms > kExact / 255 / 16,
                     [&](Value y) { return e.Cast(e.Round(product(x, y)), DType::kInt32); });
  });
}

Values ConvInteger(Emitter& e, const Op& op) {
  const Value w = Centred(e, op.Input(1), op.Input(3), 0, DType::kFloat32);
  return ExactProduct(e, Centred(e, op.Input(0), op.Input(2), 1, DType::kFloat32), w, e.SizeOf(w, 1).ints()[0],
                      [&](Value x, Value y) { return e.Emit("Conv", {x, y}, op.attributes()); });
}

Values QLinearConv(Emitter& e, const Op& op) {
  Value sum = e.Emit("ConvInteger", {op.Input(0), op.Input(3), op.Input(2), op.Input(5)}, op.attributes());
  if (op.Has(8)) sum = sum + PerAxis(op.Input(8), 1, sum.rank());
  const Value scale = PerAxis(op.Input(1) * op.Input(4) / op.Input(6), 1, sum.rank());
  return Requantize(e, sum * scale, op.Input(7), op.Input(7).dtype());
}

Values QLinearMatMul(Emitter& e, const Op& op) {
  const Value sum = e.Emit("MatMulInteger", {op.Input(0), op.Input(3), op.Input(2), op.Input(5)});
  const auto per_row = [&](int i) { return PerAxis(op.Input(i), -2, 2); };
  const Value scale = per_row(1) * PerAxis(op.Input(4), -1, 2) / per_row(6);
  return Requantize(e, e.Cast(sum, DType::kFloat32) * scale, per_row(7), op.Input(7).dtype());
}

// For a backend that casts bytes to floats wrongly. Max keeps the two Casts from becoming one.
Values DequantizeThroughInt32(Emitter& e, const Op& op) {
  if (op.Input(0).dtype() != DType::kUInt8 || op.Input(1).is_constant())
    Decline("it is not of uint8 by a computed scale");
  Values inputs = op.Inputs();
  for (const size_t codes : {0, 2}) {
    if (op.Has(codes)) inputs[codes] = e.Max(e.Cast(inputs[codes], DType::kInt32), 0);
  }
  return DequantizeLinear(e, Op(op, inputs, {}, {true}));
}

}  // namespace

void AddQuantizationRules(RuleRegistry& rules) {
  rules.Add("QuantizeLinear", "arithmetic", QuantizeLinear)
      .Sample(
          "(float[n,2,3] x) => (y) <float[2] s = {0.02, 0.3}, int8[2] z = {-3, 9}> { y = QuantizeLinear(x, s, z) }");

  rules
      .Add("DequantizeLinear", "bytes",
           [](Emitter& e, const Op& op) {
             if (!kSubByteIntegers.contains(op.Input(0).dtype())) Decline("is not narrower than a byte");
             return e.Emit("DequantizeLinear", {WidenToBytes(op.Input(0)), op.Input(1), WidenToBytes(op.Input(2))},
                           op.attributes());
           })
      .Sample(
          "(uint8[n,2,3] x) => (y) <float[2] s = {0.02, 0.3}, uint8[2] z = {3, 129}> { y = DequantizeLinear(x, s, z) }")
      .Sample(R"((float[2,2] s) => (y) <int8[4,2] w = {1, -2, 3, 4, -5, 6, 7, -128}> {
        y = DequantizeLinear<axis = 0, block_size = 2>(w, s) })")
      .Sample("(float s) => (y) <int4[4] w = {225, 135}> { y = DequantizeLinear(w, s) }");
  rules.Add("DequantizeLinear", "blocks-as-rows", BlocksAsRows);
  // Opsets before 19 dequantise only to float32.
  rules
      .Add("DequantizeLinear", "float32-scale",
           [](Emitter& e, const Op& op) {
             const DType dtype = OutputType(op, op.Input(1).dtype());
             if (dtype == DType::kFloat32 && op.Input(1).dtype() == dtype) Decline("is in float32 already");
             const Attributes attributes = Attributes(op.attributes()).Erase("output_dtype");
             return e.Cast(e.Emit("DequantizeLinear", {op.Input(0), e.Cast(op.Input(1), DType::kFloat32), op.Input(2)},
                                  attributes),
                           dtype);
           })
      .Sample("(int8[n,3] x) => (y) <float16 s = {12288}> { y = DequantizeLinear(x, s) }");
  rules.Add("DequantizeLinear", "arithmetic", DequantizeLinear);
  rules.Add("DequantizeLinear", "broadcast-blocks", BroadcastBlocks);
  Rule& widened = rules.Add("DequantizeLinear", "through-int32", DequantizeThroughInt32);
  widened.Sample("(uint8[n,3] x, float s, uint8 z) => (y) { y = DequantizeLinear(x, s, z) }").only_if_preferred = true;
  rules
      .Add("Cast", "unpack-constant",
           [](Emitter& e, const Op& op) {
             if (!kSubByteIntegers.contains(op.Input(0).dtype())) Decline("is not from a type narrower than a byte");
             return e.Cast(WidenToBytes(op.Input(0)), op.DTypeAttr("to"));
           })
      .Sample("() => (y) <int4[4] w = {225, 135}> { y = Cast<to = 1>(w) }");

  rules.Add("DynamicQuantizeLinear", "range", DynamicQuantizeLinear)
      .Sample("(float[4,3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }");

  rules
      .Add("MatMulInteger", "int32",
           [](Emitter& e, const Op& op) {
             return e.MatMul(Centred(e, op.Input(0), op.Input(2), -2, DType::kInt32),
                             Centred(e, op.Input(1), op.Input(3), -1, DType::kInt32));
           })
      .Sample("(uint8[n,300] a, uint8[300,2] b, uint8 c, uint8[2] d) => (y) { y = MatMulInteger(a, b, c, d) }");
  rules.Add("MatMulInteger", "float32-digits", [](Emitter& e, const Op& op) {
    return ExactProduct(e, Centred(e, op.Input(0), op.Input(2), -2, DType::kFloat32),
                        Centred(e, op.Input(1), op.Input(3), -1, DType::kFloat32), op.Input(0).static_size(-1),
                        [&](Value a, Value b) { return e.MatMul(a, b); });
  });
  rules.Add("ConvInteger", "float32-digits", ConvInteger)
      .Sample(
          "(uint8[n,40,4,4] x, uint8[2,40,3,3] w, uint8 c, uint8 d) => (y) { y = ConvInteger<pads = [1, 0, 1, 0]>(x, "
          "w, c, d) }");
  rules
      .Add("ConvInteger", "float64",
           [](Emitter& e, const Op& op) {
             // The executor multiplies such a Conv's bytes as integers; any other in float64 is slower than the digits.
             const bool has_constants = op.Input(1).is_constant() && (!op.Has(3) || op.Input(3).is_constant());
             if (op.Int("group") != 1 || !has_constants) Decline("has groups, or weights that vary");
             const Value x = Centred(e, op.Input(0), op.Input(2), 1, DType::kFloat64);
             return e.Cast(
                 e.Emit("Conv", {x, Centred(e, op.Input(1), op.Input(3), 0, DType::kFloat64)}, op.attributes()),
                 DType::kInt32);
           })
      .Sample(
          R"((uint8[n,2,4,4] x, uint8 c) => (y) <uint8[1,2,2,2] w = {0, 255, 3, 200, 17, 128, 90, 1}, uint8 d = {120}> {
        y = ConvInteger<pads = [1, 0, 1, 0]>(x, w, c, d) })");
  rules.Add("QLinearConv", "integer", QLinearConv).Sample(R"((uint8[n,2,4,4] x, uint8[2,2,3,3] w) => (y)
        <float s = {0.015625}, float[2] t = {0.0078125, 0.015625}, float u = {0.125}, uint8 z = {120}, int32[2] b = {700, -90}> {
        y = QLinearConv(x, s, z, w, t, z, u, z, b) })");
  rules.Add("QLinearMatMul", "integer", QLinearMatMul)
      .Sample(R"((uint8[n,5] a, uint8[5,3] b) => (y) <float s = {0.015625}, float u = {0.125}, uint8 z = {120}> {
        y = QLinearMatMul(a, s, z, b, s, z, u, z) })");
}

}  // namespace opexpand::inline internal
