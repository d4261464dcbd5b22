// ONNX Runtime's ops on quantised weights.
#include <algorithm>

#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

int64_t Count(const Op& op, std::string_view attribute) { return Positive(op, attribute, INT32_MAX); }

// The zero point that a missing one stands for: the middle of the unsigned range.
int64_t Midpoint(const Op& op) { return int64_t{1} << (Positive(op, "bits", 8) - 1); }

// A constant is reshaped at once, so that the rule can go on to read its bytes.
Value Reshaped(Value x, const Ints& sizes) {
  return x.is_constant() ? x.emitter().Constant(x.constant().Reshaped(sizes)) : x.emitter().Reshape(x, sizes);
}

// The weights of a MatMulNBits as [N, K or more]. B is [N, blocks, bytes of a block]. Scales and zero points are
// [N, blocks]; the zero points are floats, or are packed row by row.
Value DequantizedWeights(Emitter& e, const Op& op) {
  const int64_t n = Count(op, "N");
  const int64_t block = Count(op, "block_size");
  const int64_t blocks = (Count(op, "K") - 1) / block + 1;
  const int64_t midpoint = Midpoint(op);
  const int64_t bits = op.Int("bits");
  if (block * bits % 8 != 0) ThrowInvalid("a block of {} weights of {} bits is not whole bytes", block, bits);
  const Value scales = e.Reshape(op.Input(2), {n * blocks});
  const Value bytes = Reshaped(op.Input(1), {n * blocks, block * bits / 8});
  Value zeros = op.Input(3);
  if (!zeros.present()) {
    // Only constant weights show that N and K are no larger than the file.
    zeros = bytes.is_constant() ? e.Constant(Tensor::FromInts(DType::kUInt8, {n * blocks}, {midpoint}))
                                : e.Full({n * blocks}, midpoint, DType::kUInt8);
  } else if (!IsFloat(zeros.dtype())) {
    if (op.Has(4)) {
      Decline("has g_idx with packed zero points, on which ONNX Runtime departs from the op's description");
    }
    zeros = Reshaped(UnpackFields(Reshaped(zeros, {n, (blocks * bits + 7) / 8}), bits, blocks), {n * blocks});
  }

  if (IsFloat(zeros.dtype()) || op.Has(4)) {
    const auto by_block = [&](Value x) { return e.Reshape(e.CastLike(x, scales), {n, blocks}); };
    const Value block_of = op.Has(4) ? e.Slice(NeverFromEnd(op.Input(4), by_block(scales), 1), 0, 0, op.Int("K"))
                                     : e.Range(0, op.Int("K")) / block;
    const auto per_weight = [&](Value x) { return e.Gather(by_block(x), block_of, 1); };
    const Value codes = e.Slice(e.Reshape(UnpackFields(bytes, bits, block), {n, blocks * block}), 1, 0, op.Int("K"));
    return (codes - per_weight(zeros)) * per_weight(scales);
  }
  // Each block is a row of a DequantizeLinear, so that the weights stay quantised.
  const bool nibbles = bits == 4 && bytes.is_constant() && zeros.is_constant();
  const Value codes =
      nibbles ? e.Constant({DType::kUInt4, {n * blocks, block}, bytes.constant().storage(), bytes.constant().bytes()})
              : UnpackFields(bytes, bits, block);
  const Value rows =
      e.Emit("DequantizeLinear", {codes, scales, nibbles ? NarrowToNibbles(zeros) : zeros}, {{"axis", 0}});
  return e.Reshape(rows, {n, blocks * block});
}

Value TimesWeights(Emitter& e, const Op& op, Value x) {
  if (op.Int("weight_prepacked") != 0) Decline("has weights that are packed for one provider");
  // Empty weights stand for a projection that is left out.
  if (op.Input(1).shape().element_count().Is(0) && op.Input(1).rank() == 3) {
    return Plus(e.Full({e.ShapeOf(x, 0, -1), Count(op, "N")}, 0, x.dtype()), op.Input(5));
  }
  return Plus(e.MatMul(x, e.Transpose(e.Slice(DequantizedWeights(e, op), 1, 0, op.Int("K")), {1, 0})), op.Input(5));
}

Values MatMulNBits(Emitter& e, const Op& op) { return TimesWeights(e, op, op.Input(0)); }

// accuracy_level 4 lets each block of the input be rounded to int8, with its largest magnitude as 127.
Values OfRoundedInput(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t block = Count(op, "block_size");
  const int64_t depth = Count(op, "K");
  if (op.Int("accuracy_level") != 4 || op.Int("bits") != 4) Decline("is not of 4 bits at accuracy_level 4");
  if (x.dtype() != DType::kFloat32 || depth % block != 0) Decline("is not of whole blocks of float32");
  const int64_t last = x.rank() - 1;
  const Value blocks = e.ReshapeAxes(x, last, last + 1, {depth / block, block});
  const Value largest = e.ReduceMax(e.Abs(blocks), {last + 1}, true);
  const Value codes = e.Cast(e.Round(blocks * e.Where(largest > 0, 127 / largest, 0)), DType::kInt8);
  return TimesWeights(e, op, e.ReshapeAxes(e.Cast(codes, DType::kFloat32) * (largest / 127), last, last + 2, {depth}));
}

// Each four bits pick one of 16 values, which a block's largest magnitude scales. The high four come first.
Values MatMulBnb4(Emitter& e, const Op& op) {
  const std::vector<double> magnitudes = {0, 0.0625 / 12, 8.0 / 12, 1, 4.0 / 12, 6.0 / 12, 2.0 / 12, 3.0 / 12};
  std::vector<double> values = {-1,
                                -0.6961928009986877,
                                -0.5250730514526367,
                                -0.39491748809814453,
                                -0.28444138169288635,
                                -0.18477343022823334,
                                -0.09105003625154495,
                                0,
                                0.07958029955625534,
                                0.16093020141124725,
                                0.24611230194568634,
                                0.33791524171829224,
                                0.44070982933044434,
                                0.5626170039176941,
                                0.7229568362236023,
                                1};
  const int64_t type = op.Int("quant_type");
  if (type != 0 && type != 1) ThrowInvalid("quant_type is {}, not 0 (FP4) or 1 (NF4)", type);
  if (!op.Flag("transB")) Decline("transB is 0, as only in training");
  for (size_t i = 0; type == 0 && i < values.size(); ++i) values[i] = magnitudes[i % 8] * (i < 8 ? 1 : -1);
  std::vector<double> pairs;
  for (size_t byte = 0; byte < 256; ++byte) pairs.insert(pairs.end(), {values[byte / 16], values[byte % 16]});
  const Value table = e.Constant(Tensor::FromDoubles(op.Input(0).dtype(), {256, 2}, pairs));
  const Value flat = e.MergeAxes(e.Gather(table, e.Cast(op.Input(1), DType::kInt32)), 0);
  const int64_t count = Count(op, "N") * Count(op, "K");
  const int64_t block = Count(op, "block_size");
  const int64_t blocks = (count - 1) / block + 1;
  const Value rows = e.Reshape(e.Pad(e.Slice(flat, 0, 0, count), 0, 0, blocks * block - count), {blocks, block});
  const Value scaled = e.Slice(e.MergeAxes(rows * e.Reshape(op.Input(2), {blocks, 1}), 0), 0, 0, count);
  return e.MatMul(op.Input(0), e.Transpose(e.Reshape(scaled, {op.Int("N"), op.Int("K")}), {1, 0}));
}

// An index that is out of range gives zeros, so it takes the nearest row, with a scale of 0.
struct ClampedIndices {
  Value indices;
  Value is_inside;  // Absent if all are known to be.

  Value Masked(Value gathered_scales, int64_t axes_after) const {
    if (!is_inside.present()) return gathered_scales;
    return gathered_scales * AppendAxes(is_inside.emitter().CastLike(is_inside, gathered_scales), axes_after);
  }
};

ClampedIndices Clamp(Emitter& e, Value given, Value size) {
  const Value indices = e.Cast(given, DType::kInt64);
  if (const std::optional<Ints> known = given.abstract().ints(); known && size.is_constant()) {
    const int64_t count = size.ints()[0];
    if (std::ranges::all_of(*known, [&](int64_t index) { return index >= -count && index < count; })) return {indices};
  }
  const Value clamped = e.Clip(indices, -size, size - 1);
  return {clamped, clamped == indices};
}

// Floats of 8 or 4 bits, which no Gather takes. Their scales broadcast, and a block_size of 0 means the whole axis.
Value GatherOfFloats(Emitter& e, const Op& op, int64_t axis, int64_t blocked) {
  const Value data = op.Input(0);
  Value scales = op.Input(2);
  if (op.Int("block_size") != 0) {
    scales = e.Gather(scales, Iota(e, data.size(blocked)) / Count(op, "block_size"), blocked);
  }
  const ClampedIndices rows = Clamp(e, op.Input(1), data.size(axis));
  return rows.Masked(e.Gather(e.CastLike(data, scales) * scales, rows.indices, axis), data.rank() - 1 - axis);
}

// Gathers first, so that only the rows in use are dequantised.
Values GatherBlockQuantized(Emitter& e, const Op& op) {
  const int64_t rank = op.Input(0).rank();
  const int64_t axis = NormalizeAxis(op.Int("gather_axis"), rank);
  const int64_t blocked = NormalizeAxis(op.Int("quantize_axis"), rank);
  const bool packed = op.Input(0).dtype() == DType::kUInt8;
  if (!IsCompute(op.Input(0).dtype()) && !kSubByteIntegers.contains(op.Input(0).dtype())) {
    return GatherOfFloats(e, op, axis, blocked);
  }
  const int64_t block = Count(op, "block_size");
  if (packed && (axis != 0 || blocked != rank - 1 || rank < 2)) Decline("packs bytes along another axis than the last");
  const ClampedIndices clamped = Clamp(e, op.Input(1), op.Input(0).size(axis));
  const Value indices = clamped.indices;
  const Value rows = axis == blocked ? indices % op.Input(0).size(axis) / block : indices;

  Value codes = e.Gather(WidenToBytes(op.Input(0)), indices, axis);
  const Value scales = clamped.Masked(e.Gather(op.Input(2), rows, axis), rank - 1 - axis);
  Value zeros = op.Has(3) ? e.Gather(WidenToBytes(op.Input(3)), rows, axis) : Value();
  if (packed) {
    if (op.Has(3) && scales.static_size(-1) * Positive(op, "bits", 8) % 8 != 0) {
      Decline("has rows of zero points that end within a byte, which runtimes index differently");
    }
    codes = UnpackFields(codes, Positive(op, "bits", 8), Emitter::kEnd);
    zeros = op.Has(3) ? UnpackFields(zeros, op.Int("bits"), scales.size(-1))
                      : e.Full(e.ShapeOf(scales), Midpoint(op), DType::kUInt8);
  }
  if (axis == blocked) {
    return (e.CastLike(codes, scales) - e.CastLike(zeros.present() ? Operand(zeros) : 0, scales)) * scales;
  }
  return e.Emit("DequantizeLinear", {codes, scales, zeros},
                {{"axis", blocked < axis ? blocked : blocked + indices.rank() - 1}, {"block_size", block}});
}

// For a backend that reads int64 only as indices. This lookup gives 0 outside its table, so it takes any integer. In a
// table of n rows, both 0 and -n pick the first, and only 0 does so in two tables of different sizes.
Value CastByFindingZeros(Emitter& e, const Op& op) {
  constexpr int64_t kZeroPoint = 128;
  const Value x = op.Input(0);
  if (op.DTypeAttr("to") != DType::kBool || !kIndexTypes.contains(x.dtype())) {
    Decline("it is not from int32 or int64 to bool");
  }
  const auto picks_first = [&](int64_t rows) {
    Ints codes(static_cast<size_t>(rows), kZeroPoint);
    ++codes[0];
    const Value table = e.Constant(Tensor::FromInts(DType::kUInt8, {rows, 1}, codes));
    const Value scales = e.Constant(Tensor::FromInts(DType::kFloat32, {rows, 1}, {1}));
    return e.Emit("com.microsoft.GatherBlockQuantized", {table, x, scales}, {{"bits", 8}, {"block_size", 16}});
  };
  return e.Squeeze(picks_first(2) * picks_first(3), {-1}) < 0.5;
}

// The int32 product of two quantised matrices, scaled, plus a bias.
Value ScaledProduct(Emitter& e, const Values& operands, Value a_scale, Value b_scale, Value bias) {
  return Plus(e.Cast(e.Emit("MatMulInteger", operands), DType::kFloat32) * (a_scale * b_scale), bias);
}

// These differ from ONNX's in the types that they take, and in having no default axis.
void AddLinearRules(RuleRegistry& rules) {
  rules.Declare("com.microsoft.QuantizeLinear")
      .Input("x")
      .Input("y_scale")
      .OptionalInput("y_zero_point", "Q")
      .Output("y", "Q")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .OptionalAttr("axis", AttributeKind::kInt)
      .Traits({OpTrait::kQuantizes});
  rules
      .Add("com.microsoft.QuantizeLinear", "standard",
           [](Emitter& e, const Op& op) { return e.Emit("QuantizeLinear", op.Inputs(), op.attributes()); })
      .Sample(
          "(float[n,3] x) => (y) <float s = {0.001}, uint16 z = {30000}> { y = com.microsoft.QuantizeLinear(x, s, z) "
          "}");

  rules.Declare("com.microsoft.DequantizeLinear")
      .Input("x", "Q")
      .Input("x_scale")
      .OptionalInput("x_zero_point", "Q")
      .Output("y")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .OptionalAttr("axis", AttributeKind::kInt)
      .Traits({OpTrait::kDequantizes});
  rules
      .Add("com.microsoft.DequantizeLinear", "standard",
           [](Emitter& e, const Op& op) { return e.Emit("DequantizeLinear", op.Inputs(), op.attributes()); })
      .Sample(
          "(uint16[n,3] x) => (y) <float s = {0.001}, uint16 z = {30000}> { y = com.microsoft.DequantizeLinear(x, s, "
          "z) }");
}

}  // namespace

void AddOrtQuantizedRules(RuleRegistry& rules) {
  AddLinearRules(rules);

  rules.Declare("com.microsoft.MatMulNBits")
      .Latitude("accuracy_level", 0)
      .Input("A")
      .Input("B", "B")
      .Input("scales")
      .OptionalInput("zero_points", "Z")
      .OptionalInput("g_idx", "G")
      .OptionalInput("bias")
      .Output("Y")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .RequiredAttr("K", AttributeKind::kInt)
      .RequiredAttr("N", AttributeKind::kInt)
      .RequiredAttr("block_size", AttributeKind::kInt)
      .Attr("bits", 4)
      .Attr("weight_prepacked", 0)
      .Attr("accuracy_level", 0);
  rules.Add("com.microsoft.MatMulNBits", "dequantize", MatMulNBits)
      .Sample(R"((T[n,40] a, uint8[3,3,8] b, T[3,3] s, uint8[3,2] z, T[3] c) => (y) {
        y = com.microsoft.MatMulNBits<K = 40, N = 3, block_size = 16>(a, b, s, z, "", c) })")
      .Sample(R"((T[n,16] a, T[1,1] s) => (y) <uint8[1,1,8] b = {1, 35, 69, 103, 137, 171, 205, 239}> {
        y = com.microsoft.MatMulNBits<K = 16, N = 1, block_size = 16>(a, b, s) })");

  rules.Add("com.microsoft.MatMulNBits", "rounded-input", OfRoundedInput)
      .Approximate("rounds the input to 8 bits, as the node allows")
      .Sample(R"(# a = [[127, 2, -3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]
        # y = [[-445]]
        (float[1,16] a) => (y) <uint8[1,1,8] b = {1, 35, 69, 103, 137, 171, 205, 239}, float[1,1] s = {0.5}> {
        y = com.microsoft.MatMulNBits<K = 16, N = 1, block_size = 16, accuracy_level = 4>(a, b, s) })");

  OpSignature& bnb4 = rules.Declare("com.microsoft.MatMulBnb4").Input("A").Input("B", "B").Input("absmax").Output("Y");
  bnb4.Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .Types("B", {DType::kUInt8})
      .Attr("transB", 1)
      .Attr("training_mode", 0);
  for (const char* name : {"K", "N", "block_size", "quant_type"}) bnb4.RequiredAttr(name, AttributeKind::kInt);
  Rule& lookup = rules.Add("com.microsoft.MatMulBnb4", "lookup", MatMulBnb4).ComputeInFloat32();
  for (const int type : {0, 1}) {
    lookup.Sample(
        Format("(T[n,25] a, uint8[38] b, T[5] s) => (y) {{ y = com.microsoft.MatMulBnb4<K = 25, N = 3, block_size = "
               "16, quant_type = {}>(a, b, s) }}",
               type));
  }

  rules.Declare("com.microsoft.GatherBlockQuantized")
      .Input("data", "Q")
      .Input("indices", "I")
      .Input("scales")
      .OptionalInput("zero_points", "Q")
      .Output("output")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .Types("I", kIndexTypes)
      .Attr("bits", 4)
      .Attr("block_size", 128)
      .Attr("gather_axis", 0)
      .Attr("quantize_axis", 1)
      .LooksUp(1, 0);
  rules.Add("com.microsoft.GatherBlockQuantized", "gather-first", GatherBlockQuantized)
      .Sample(R"((uint8[5,16] w, T[5,2] s, uint8[5,1] z) => (y) <int64[2,2] i = {4, 0, 2, -1}> {
        y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, s, z) })")
      .Sample(R"(# i = [5, -5, -6, 4]
        (uint8[5,16] w, int32[4] i, T[5,2] s) => (y) { y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, s) })");
  Rule& zero_lookup = rules.Add("Cast", "zero-lookup", CastByFindingZeros).Priority(-1);
  zero_lookup.Sample("# x = [0, 1, 2, 3, -1, -2, -3, -4, 70000]\n(int64[9] x) => (y) { y = Cast<to = 9>(x) }");
  zero_lookup.only_if_preferred = true;

  rules.Declare("com.microsoft.DynamicQuantizeMatMul")
      .Input("A")
      .Input("B", "Q")
      .Input("b_scale")
      .OptionalInput("b_zero_point", "Q")
      .OptionalInput("bias")
      .Output("Y")
      .Types("T", {DType::kFloat32})
      .Traits({OpTrait::kRoundsToGrid})
      .MultipliesBytes(1, 3);
  rules
      .Add("com.microsoft.DynamicQuantizeMatMul", "quantize",
           [](Emitter& e, const Op& op) {
             const Values a = e.EmitMany("DynamicQuantizeLinear", {op.Input(0)}, {}, 3);
             return ScaledProduct(e, {a[0], op.Input(1), a[2], op.Input(3)}, a[1], op.Input(2), op.Input(4));
           })
      .Sample(
          "(float[2,5] a, uint8[5,3] b, float[3] s, uint8[3] z, float[3] c) => (y) { y = "
          "com.microsoft.DynamicQuantizeMatMul(a, b, s, z, c) }");

  rules.Declare("com.microsoft.MatMulIntegerToFloat")
      .Input("A", "A")
      .Input("B", "B")
      .Input("a_scale")
      .Input("b_scale")
      .OptionalInput("a_zero_point", "A")
      .OptionalInput("b_zero_point", "B")
      .OptionalInput("bias")
      .Output("Y")
      .Types("T", kFloatTypes - DTypeSet{DType::kFloat64})
      .MultipliesBytes(1, 5);
  rules
      .Add("com.microsoft.MatMulIntegerToFloat", "scale",
           [](Emitter& e, const Op& op) {
             return ScaledProduct(e, {op.Input(0), op.Input(1), op.Input(4), op.Input(5)}, op.Input(2), op.Input(3),
                                  op.Input(6));
           })
      .ComputeInFloat32()
      .Sample(R"((uint8[n,5] a, uint8[5,3] b, float[1] s, float[3] t, uint8[1] y0, uint8[3] z, float[3] c) => (y) {
        y = com.microsoft.MatMulIntegerToFloat(a, b, s, t, y0, z, c) })");
}

}  // namespace opexpand::inline internal
