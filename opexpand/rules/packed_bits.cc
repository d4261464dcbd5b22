#include "opexpand/rules/packed_bits.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

Tensor Unpack(const Tensor& packed, int64_t bits, DType dtype, Ints sizes) {
  Tensor fields = Tensor::Allocate(dtype, std::move(sizes));
  const int mask = (1 << bits) - 1;
  const int sign = dtype == DType::kInt8 ? 1 << (bits - 1) : 0;
  const int64_t count = fields.element_count();
  for (int64_t i = 0; i < count; ++i) {
    const int field = (packed.data<uint8_t>()[i * bits / 8] >> (i * bits % 8)) & mask;
    fields.mutable_data<uint8_t>()[i] = static_cast<uint8_t>((field ^ sign) - sign);
  }
  return fields;
}

}  // namespace

Ints Powers(int64_t radix, int64_t count) {
  Ints powers;
  for (uint64_t power = 1; std::ssize(powers) < count; power *= radix) powers.push_back(static_cast<int64_t>(power));
  return powers;
}

Value WidenToBytes(Value x) {
  if (!x.present() || !kSubByteIntegers.contains(x.dtype())) return x;
  const DType wide = x.dtype() == DType::kInt4 || x.dtype() == DType::kInt2 ? DType::kInt8 : DType::kUInt8;
  return x.emitter().Constant(Unpack(x.constant(), BitWidth(x.dtype()), wide, x.constant().sizes()));
}

Value NarrowToNibbles(Value x) {
  const Tensor& bytes = x.constant();
  Tensor nibbles = Tensor::Allocate(DType::kUInt4, bytes.sizes());
  std::fill_n(nibbles.mutable_data<uint8_t>(), nibbles.bytes().size(), 0);
  for (size_t i = 0; i < bytes.bytes().size(); ++i) {
    nibbles.mutable_data<uint8_t>()[i / 2] |= bytes.data<uint8_t>()[i] << (i % 2 * 4);
  }
  return x.emitter().Constant(nibbles);
}

Value UnpackFields(Value bytes, int64_t bits, Operand count) {
  Emitter& e = bytes.emitter();
  if (bits != 2 && bits != 4 && bits != 8) Decline("has fields of {} bits", bits);
  if (bytes.dtype() != DType::kUInt8 || bytes.rank() == 0) {
    ThrowInvalid("packed data is {}, not bytes", bytes.abstract());
  }
  if (bits == 8) return e.Slice(bytes, -1, 0, count);
  // Weights are unpacked here, since as nodes the unpacking would grow them, and so be left to run time.
  if (bytes.is_constant()) {
    Ints sizes = bytes.constant().sizes();
    sizes.back() *= 8 / bits;
    return e.Slice(e.Constant(Unpack(bytes.constant(), bits, DType::kUInt8, sizes)), -1, 0, count);
  }
  const Ints places = Powers(1 << bits, 8 / bits);
  const Value shifted = e.Unsqueeze(e.Cast(bytes, DType::kInt32), {-1}) / e.Cast(e.List(places), DType::kInt32);
  return e.Cast(e.Slice(e.MergeAxes(shifted % (1 << bits), -2), -1, 0, count), DType::kUInt8);
}

}  // namespace opexpand::inline internal
