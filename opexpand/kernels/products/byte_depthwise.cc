#include "opexpand/kernels/products/byte_depthwise.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "opexpand/kernels/products/weights.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {

bool SuitsByteDepthwise(const Ints& weights, int64_t groups, const Window& window) {
  // It bounds the loop's offsets.
  constexpr int64_t kLongestStep = 1024;
  const VectorUnit unit = CurrentVectorUnit();
  return unit.sums_bytes && IsDepthwise(weights, groups) && weights[0] >= unit.lanes &&
         std::ranges::max(window.kernel) <= kMostDepthwiseTaps &&
         std::max(window.strides.back(), window.dilations.back()) <= kLongestStep;
}

std::optional<PackedMatrix> PackDepthwiseBytes(const CodedMatrix& matrix, const Ints& weights) {
  if (matrix.HasZeroPoints()) return std::nullopt;
  const int64_t lanes = CurrentVectorUnit().lanes;
  const int64_t members = weights[1];
  const int64_t columns = weights.back();
  const int64_t rows = matrix.depth / members / columns;
  const int64_t vectors = 1 + DivideUp(rows * members, 4) * columns;
  PackedMatrix packed = AllocatePanels(1, vectors, matrix.columns, lanes);
  packed.arithmetic = Arithmetic::kQuads;
  auto* const words = packed.storage.mutable_data<int32_t>();
  std::fill_n(words, RoundUp(matrix.columns, lanes) * vectors, 0);
  for (int64_t i = 0; i < RoundUp(matrix.columns, lanes); ++i) {
    const int64_t filter = std::min(i - i % lanes, matrix.columns - lanes) + i % lanes;
    int32_t* const own = words + i / lanes * vectors * lanes + i % lanes;
    for (int64_t k = 0; k < matrix.depth; ++k) {
      const auto weight = static_cast<int8_t>(*matrix.codes.At<uint8_t>(k, filter) ^ matrix.sign_shift());
      const int64_t place = k / columns % rows * members + k / columns / rows;
      reinterpret_cast<int8_t*>(own + (1 + place / 4 * columns + k % columns) * lanes)[place % 4] = weight;
      *own -= weight;
    }
  }
  return packed;
}

ByteDepthwise::ByteDepthwise(const Plane& plane, int64_t members, DType dtype, const PackedMatrix& weights)
    : plane_(plane),
      flip_(FlipOf(dtype)),
      has_padded_rows_(plane.pads[0] > 0 ||
                       (plane.output[0] - 1) * plane.strides[0] + (plane.kernel[0] - 1) * plane.dilations[0] >=
                           plane.input[0]),
      weights_(weights.panels.data),
      loop_(GeneratedDepthwiseLoop(static_cast<int>(CurrentVectorUnit().lanes),
                                   {.rows = static_cast<int>(plane.kernel[0]),
                                    .columns = static_cast<int>(plane.kernel[1]),
                                    .stride = static_cast<int>(plane.strides[1]),
                                    .dilation = static_cast<int>(plane.dilations[1]),
                                    .members = static_cast<int>(members),
                                    .is_signed = flip_ != 0})) {
  // The system has allowed code before.
  if (!loop_) throw std::bad_alloc();
}

// UBSan would look for a signature in front of generated code.
[[gnu::no_sanitize("undefined")]] void ByteDepthwise::operator()(const PlaneTile& tile,
                                                                 const ThreadScratch& scratch) const {
  if (has_padded_rows_ && scratch.is_fresh()) std::memset(scratch.data(), tile.zero, scratch_bytes());
  const uint32_t zero = tile.zero ^ flip_;
  DepthwisePass pass = {.channels = plane_.channels,
                        .start = tile.origin[1] * plane_.strides[1] - plane_.pads[1],
                        .width = plane_.input[1],
                        .results = tile.sizes[1],
                        .weights = weights_,
                        .c_pixel = tile.target_strides[1] * kWordBytes,
                        .zero = zero,
                        .zeros = zero * 0x01010101};
  for (int64_t y = 0; y < tile.sizes[0]; ++y) {
    for (int64_t tap = 0; tap < plane_.kernel[0]; ++tap) {
      const int64_t row = (tile.origin[0] + y) * plane_.strides[0] - plane_.pads[0] + tap * plane_.dilations[0];
      const bool is_inside = row >= 0 && row < plane_.input[0];
      pass.rows[tap] = is_inside ? Advance(tile.image, row * pass.width * pass.channels) : scratch.data();
    }
    pass.c = tile.target + y * tile.target_strides[0];
    reinterpret_cast<DepthwiseLoop>(const_cast<void*>(loop_.get()))(pass);
  }
}

}  // namespace opexpand::products
