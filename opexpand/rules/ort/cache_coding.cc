#include "opexpand/rules/ort/cache_coding.h"

#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {

CacheCoding::CacheCoding(const std::string& mode, int64_t stated_bits, Value past, Value scale, DType real)
    : real_(real) {
  if (mode == "NONE") return;
  if (mode != "PER_TENSOR" && mode != "PER_CHANNEL") ThrowInvalid("'{}' is no way to quantise a cache", mode);
  if (!scale.present()) ThrowInvalid("a quantised cache needs its scale");
  if (!past.present()) Decline("has a quantised cache, but no past");
  bits_ = past.dtype() == DType::kInt8 ? 8 : past.dtype() == DType::kUInt8 ? 4 : 0;
  if (bits_ == 0 || (stated_bits != 0 && stated_bits != bits_)) {
    Decline("has a cache that is neither int8 nor 4 bits in uint8");
  }
  Emitter& e = past.emitter();
  scale_ = e.Cast(e.Reshape(scale, mode == "PER_TENSOR" ? IntList{} : IntList{1, past.size(1), 1, -1}), real);
}

Value CacheCoding::Unpacked(Value cache) const {
  if (bits_ == 0) return cache;
  return cache.emitter().Cast(bits_ == 4 ? UnpackFields(cache, 4, 2 * cache.size(3)) : cache, real_);
}

Value CacheCoding::Packed(Value fields) const {
  if (bits_ == 0) return fields;
  Emitter& e = fields.emitter();
  if (bits_ == 8) return e.Cast(fields, DType::kInt8);
  const Value pairs = e.Reshape(fields, {e.ShapeOf(fields, 0, 3), fields.size(3) / 2, 2});
  return e.Cast(e.Gather(pairs, 0, 4) + 16 * e.Gather(pairs, 1, 4), DType::kUInt8);
}

Value CacheCoding::Encoded(Value real) const {
  if (bits_ == 0) return real;
  Emitter& e = real.emitter();
  const int64_t half = int64_t{1} << (bits_ - 1);
  // ONNX Runtime encodes with a scale of 1 in place of 0.
  return e.Clip(e.Round(real * (1 / e.Where(scale_ == 0, 1, scale_))), -half, half - 1) + zero();
}

Value CacheCoding::Decoded(Value fields) const { return bits_ == 0 ? fields : (fields - zero()) * scale_; }

}  // namespace opexpand::inline internal
