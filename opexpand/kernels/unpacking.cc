// Cast from integers narrower than a byte, so that such weights can stay as they are until a product packs them.
#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/conversion.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

template <int kBits>
void Unpack(const uint8_t* from, int64_t count, uint8_t sign, uint8_t* to) {
  constexpr int kFields = 8 / kBits;
  const auto field = [sign](uint8_t byte, int64_t i) {
    return static_cast<uint8_t>((((byte >> (i * kBits)) & ((1 << kBits) - 1)) ^ sign) - sign);
  };
  ParallelFor(count / kFields, kFields, [=](int64_t begin, int64_t end) {
    // As locals, the compiler knows that no store changes them.
    const uint8_t* const source = from;
    uint8_t* const target = to;
    const auto part = field;
#pragma omp simd
    for (int64_t byte = begin; byte < end; ++byte) {
#pragma GCC unroll 4
      for (int i = 0; i < kFields; ++i) target[byte * kFields + i] = part(source[byte], i);
    }
  });
  for (int64_t i = count / kFields * kFields; i < count; ++i) to[i] = field(from[i / kFields], i % kFields);
}

SizedKernel CastFields(const Call& call) {
  const DType from = call.Input(0).dtype;
  const DType to = call.Output(0).dtype;
  const int64_t count = call.Input(0).shape.element_count().size();
  if (!IsCompute(to)) ThrowUnsupported("no kernel runs {} to give {}", call, to);
  const bool is_signed = from == DType::kInt4 || from == DType::kInt2;
  const DType bytes = is_signed ? DType::kInt8 : DType::kUInt8;
  const auto unpack = BitWidth(from) == 4 ? Unpack<4> : Unpack<2>;
  const auto sign = static_cast<uint8_t>(is_signed ? 1 << (BitWidth(from) - 1) : 0);
  const bool converts = to != bytes;
  return {[=, convert = Conversion(bytes, to, {converts ? count : 0}, {1})](const Buffers& buffers) {
            unpack(static_cast<const uint8_t*>(buffers.inputs[0]), count, sign,
                   static_cast<uint8_t*>(converts ? buffers.scratch : buffers.outputs[0]));
            convert(buffers.scratch, buffers.outputs[0]);
          },
          static_cast<size_t>(converts ? count : 0)};
}

}  // namespace

void RegisterUnpackingKernels(KernelRegistry& kernels) {
  kernels.Add("Cast", {DType::kInt4, DType::kUInt4, DType::kInt2, DType::kUInt2}, Unprepared(CastFields));
}

}  // namespace opexpand::inline internal
