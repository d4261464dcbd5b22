// DequantizePacked: GGUF's formats, in which a block of bytes holds a few scales and the codes of its weights.
#include <cmath>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

constexpr DType kReal = DType::kFloat32;

// The bytes of all blocks, as int32 [blocks, bytes]. All that is read from them has a row for each block.
class Blocks {
 public:
  explicit Blocks(Value bytes) : e_(bytes.emitter()), bytes_(bytes) {}

  Value Bytes(int64_t offset, int64_t count) const { return e_.Slice(bytes_, 1, offset, offset + count); }
  Value SignedBytes(int64_t offset, int64_t count) const { return (Bytes(offset, count) + 128) % 256 - 128; }

  // The fields of `bits` bits. Each run of `run` bytes gives all its lowest fields first, then the next higher.
  Value Fields(int64_t offset, int64_t count, int bits, int64_t run) const {
    return e_.MergeAxes(Runs(offset, count, run) / Places(1 << bits, 8 / bits) % (1 << bits), 1);
  }

  // The same for digits of base 3, which a byte holds as a fraction of 256, highest first.
  Value Trits(int64_t offset, int64_t count, int digits) const {
    return e_.MergeAxes(Runs(offset, count, count) * Places(3, digits) % 256 * 3 / 256, 1);
  }

  Value Half(int64_t offset) const { return Float(offset, 2, 10); }
  Value Single(int64_t offset) const { return Float(offset, 4, 23); }

  Value Join(const Values& parts) const { return e_.Concat(parts, 1); }
  Value LookUp(const std::vector<double>& table, Value codes) const {
    return e_.Gather(e_.Constant(Tensor::FromDoubles(kReal, {std::ssize(table)}, table)), codes);
  }

  // Each scale serves an equal share of the codes, and so does each offset, which is subtracted.
  Value Scaled(Value scales, Value codes, Value offsets = {}) const {
    const int64_t shares = scales.static_size(1);
    const Value split = e_.ReshapeAxes(e_.Cast(codes, kReal), 1, 2, {shares, codes.static_size(1) / shares});
    const Value product = AppendAxes(scales, 1) * split;
    return offsets.present() ? product - AppendAxes(offsets, 1) : product;
  }

 private:
  Value Runs(int64_t offset, int64_t count, int64_t run) const {
    return e_.ReshapeAxes(Bytes(offset, count), 1, 2, {count / run, 1, run});
  }
  Value Places(int64_t radix, int64_t count) const {
    return e_.Constant(Tensor::FromInts(DType::kInt32, {count, 1}, Powers(radix, count)));
  }

  Value Float(int64_t offset, int width, int fraction_bits) const {
    const Value top = Bytes(offset + width - 1, 1);
    Value magnitude = top % 128;
    for (int byte = width - 2; byte >= 0; --byte) magnitude = magnitude * 256 + Bytes(offset + byte, 1);
    const int exponents = 1 << (8 * width - 1 - fraction_bits);
    std::vector<double> units(exponents, kInfinity);
    for (int i = 0; i + 1 < exponents; ++i) {
      units[i] = std::ldexp(1.0, std::max(i, 1) - (exponents / 2 - 1) - fraction_bits);
    }
    const Value exponent = magnitude / (1 << fraction_bits);
    const Value fraction = magnitude % (1 << fraction_bits);
    // Under the highest exponent a fraction means NaN, which 0 times infinity gives.
    const Value significand =
        e_.Where(exponent == exponents - 1 && fraction > 0, 0, fraction + e_.Min(exponent, 1) * (1 << fraction_bits));
    return e_.Cast(significand, kReal) * LookUp(units, exponent) * e_.Cast(1 - top / 128 * 2, kReal);
  }

  Emitter& e_;
  Value bytes_;
};

Value Times(Value scale, Value integers) { return scale * scale.emitter().Cast(integers, kReal); }

Value NonLinear(const Blocks& b, Value codes) {
  return b.LookUp({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

// Twice the values of float4e2m1.
Value DoubledFloat4(const Blocks& b, Value codes) {
  return b.LookUp({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes);
}

Value FiveBits(const Blocks& b, int64_t offset) {
  return b.Fields(offset + 4, 16, 4, 16) + b.Fields(offset, 4, 1, 1) * 16;
}

// Eight scales and eight offsets of six bits share twelve bytes.
Value WithSixBitScales(const Blocks& b, Value codes) {
  const Value scales = b.Join({b.Bytes(4, 4) % 64, b.Bytes(12, 4) % 16 + b.Bytes(4, 4) / 64 * 16});
  const Value offsets = b.Join({b.Bytes(8, 4) % 64, b.Bytes(12, 4) / 16 + b.Bytes(8, 4) / 64 * 16});
  return b.Scaled(Times(b.Half(0), scales), codes, Times(b.Half(2), offsets));
}

Value Q2K(const Blocks& b) {
  return b.Scaled(Times(b.Half(80), b.Bytes(0, 16) % 16), b.Fields(16, 64, 2, 32),
                  Times(b.Half(82), b.Bytes(0, 16) / 16));
}

Value Q3K(const Blocks& b) {
  const Value scales = b.Fields(96, 8, 4, 8) + b.Fields(104, 4, 2, 4) * 16 - 32;
  return b.Scaled(Times(b.Half(108), scales), b.Fields(32, 64, 2, 32) + b.Fields(0, 32, 1, 32) * 4 - 4);
}

Value Q6K(const Blocks& b) {
  return b.Scaled(Times(b.Half(208), b.SignedBytes(192, 16)),
                  b.Fields(0, 128, 4, 64) + b.Fields(128, 64, 2, 32) * 16 - 32);
}

Value Iq4Xs(const Blocks& b) {
  const Value scales = b.Fields(4, 4, 4, 1) + b.Fields(2, 2, 2, 1) * 16 - 32;
  return b.Scaled(Times(b.Half(0), scales), NonLinear(b, b.Fields(8, 128, 4, 16)));
}

Value Tq1(const Blocks& b) {
  return Times(b.Half(52), b.Join({b.Trits(0, 32, 5), b.Trits(32, 16, 5), b.Trits(48, 4, 4)}) - 1);
}

Value Mxfp4(const Blocks& b) {
  std::vector<double> halved_scales(256);
  for (int code = 0; code < 256; ++code) halved_scales[code] = std::ldexp(1.0, code - 128);
  return b.LookUp(halved_scales, b.Bytes(0, 1)) * DoubledFloat4(b, b.Fields(1, 16, 4, 16));
}

// The scales are float8e4m3 with no sign, and 0 in the place of NaN.
Value Nvfp4(const Blocks& b) {
  std::vector<double> halved_scales(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = code / 8 % 16;
    halved_scales[code] = code == 127 ? 0 : std::ldexp(code % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 11);
  }
  return b.Scaled(b.LookUp(halved_scales, b.Bytes(0, 4)), DoubledFloat4(b, b.Fields(4, 32, 4, 8)));
}

struct BlockFormat {
  std::string_view name;
  int64_t weights;
  int64_t bytes;
  Value (*decode)(const Blocks& b);  // Null for those that index a large codebook.
};

constexpr BlockFormat kFormats[] = {
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return Times(b.Half(0), b.Fields(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return Times(b.Half(0), b.Fields(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return Times(b.Half(0), b.Fields(2, 16, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return Times(b.Half(0), b.Fields(4, 16, 4, 16)) + b.Half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return Times(b.Half(0), FiveBits(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return Times(b.Half(0), FiveBits(b, 4)) + b.Half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return Times(b.Half(0), b.SignedBytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return Times(b.Half(0), b.SignedBytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, Q2K},
    {"gguf:q3_k", 256, 110, Q3K},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return WithSixBitScales(b, b.Fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& b) { return WithSixBitScales(b, b.Fields(48, 128, 4, 32) + b.Fields(16, 32, 1, 32) * 16); }},
    {"gguf:q6_k", 256, 210, Q6K},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) { return Times(b.Single(0), b.SignedBytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.Half(0) * NonLinear(b, b.Fields(2, 16, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, Iq4Xs},
    {"gguf:tq1_0", 256, 54, Tq1},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return Times(b.Half(64), b.Fields(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, Mxfp4},
    {"gguf:nvfp4", 64, 36, Nvfp4},
    {"gguf:iq1_s", 256, 50, nullptr},
    {"gguf:iq1_m", 256, 56, nullptr},
    {"gguf:iq2_xxs", 256, 66, nullptr},
    {"gguf:iq2_xs", 256, 74, nullptr},
    {"gguf:iq2_s", 256, 82, nullptr},
    {"gguf:iq3_xxs", 256, 98, nullptr},
    {"gguf:iq3_s", 256, 110, nullptr},
};

Value DequantizePacked(Emitter& e, const Op& op) {
  const BlockFormat* format = std::ranges::find(kFormats, op.String("format"), &BlockFormat::name);
  if (format == std::end(kFormats)) ThrowInvalid("'{}' is no format that ONNX defines", op.String("format"));
  const Ints& shape = op.IntList("shape");
  const int64_t blocks = ElementCount(shape) / format->weights;
  const Value bytes = InputOfRank(op, 0, 1);
  if (shape.empty() || shape.back() % format->weights != 0 || !bytes.dim(0).MayBe(blocks * format->bytes)) {
    ThrowInvalid("{} bytes are not shape [{}] in blocks of {} weights and {} bytes", bytes.dim(0), Join(shape, ","),
                 format->weights, format->bytes);
  }
  const DType dtype = op.DTypeAttr("output_dtype");
  if (!IsFloat(dtype)) ThrowInvalid("output_dtype is {}, not one of {}", dtype, kFloatTypes);
  if (blocks == 0) return e.Constant(Tensor::Allocate(dtype, shape));
  if (format->decode == nullptr) Decline("opexpand lacks the codebook of {}", format->name);
  return e.Cast(
      e.Reshape(format->decode(Blocks(e.Cast(e.Reshape(bytes, {blocks, format->bytes}), DType::kInt32))), shape),
      dtype);
}

}  // namespace

void AddBlockFormatRules(RuleRegistry& rules) {
  rules.Add("DequantizePacked", "arithmetic", DequantizePacked).Sample(R"(
        # x = [0, 56, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 240]
        # y = [0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, 3.5]
        (uint8[18] x) => (y) { y = DequantizePacked<format = "gguf:q4_0", shape = [32]>(x) })");
}

}  // namespace opexpand::inline internal
