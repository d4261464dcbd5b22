#include "opexpand/kernels/products/padded_image.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::products {
namespace {

// Pixels are converted so many at a time, so that one long line is shared among threads too.
constexpr int64_t kPieceBytes = int64_t{16} * 1024;

struct Stager {
  Arithmetic arithmetic;
  uint8_t flip;
  AxisInts sizes;
  AxisInts padded;  // Without the channels.
  AxisInts before;  // For each of those axes.
  int64_t pixel_bytes;

  void Convert(const uint8_t* from, int64_t count, uint8_t zero, std::byte* to) const {
    const uint8_t bits = flip;
    if (arithmetic == Arithmetic::kFloats) {
      std::memcpy(to, from, count * sizeof(float));
    } else if (arithmetic == Arithmetic::kPairs) {
      auto* const centred = reinterpret_cast<int16_t*>(to);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) centred[i] = static_cast<int16_t>((from[i] ^ bits) - zero);
    } else {
      auto* const bytes = reinterpret_cast<uint8_t*>(to);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) bytes[i] = from[i] ^ bits;
    }
  }

  // Pixels whose channels are filled up with the zero point.
  void ConvertApart(const uint8_t* from, int64_t pixels, uint8_t zero, std::byte* to) const {
    const int64_t channels = sizes.back();
    int64_t done = 0;
    if (channels < 4) {
      // Each is read as a word, which for the last few would reach past the source.
      const uint32_t own = ~(~0U << (8 * channels));
      const uint32_t filler = (zero ^ flip) * 0x01010101U & ~own;
      std::array<uint32_t, 256> words;
      for (int64_t count = 0; (count = std::min(pixels - done - 3, std::ssize(words))) > 0; done += count) {
        for (int64_t i = 0; i < count; ++i) {
          uint32_t word = 0;
          std::memcpy(&word, from + (done + i) * channels, sizeof(word));
          words[i] = (word & own) | filler;
        }
        Convert(reinterpret_cast<const uint8_t*>(words.data()), count * kWordBytes, zero, to + done * pixel_bytes);
      }
    }
    for (; done < pixels; ++done) Convert(from + done * channels, channels, zero, to + done * pixel_bytes);
  }

  // The source's line for one of the result, or -1 for padding.
  int64_t SourceLine(int64_t line) const {
    int64_t source = 0;
    for (int64_t axis = std::ssize(padded) - 2, stride = 1; axis >= 0; stride *= sizes[axis--]) {
      const int64_t index = line % padded[axis] - before[axis];
      if (index < 0 || index >= sizes[axis]) return -1;
      source += index * stride;
      line /= padded[axis];
    }
    return source;
  }

  void operator()(const Operands& operands, void* to) const {
    const uint8_t zero = ZeroPointOf(operands) ^ flip;
    const int filler = arithmetic == Arithmetic::kQuads ? zero : 0;
    const int64_t channels = sizes.back();
    const int64_t source_bytes = channels * (arithmetic == Arithmetic::kFloats ? kWordBytes : 1);
    const bool are_adjacent = arithmetic == Arithmetic::kFloats || channels % 4 == 0;
    const int64_t length = sizes[sizes.size() - 2];
    const int64_t piece = std::min(padded.back(), DivideUp(kPieceBytes, pixel_bytes));
    const int64_t pieces = DivideUp(padded.back(), piece);
    ParallelFor(
        ElementCount(padded) / padded.back() * pieces, piece * pixel_bytes, [&](int64_t first_item, int64_t last_item) {
          for (int64_t item = first_item; item < last_item; ++item) {
            const int64_t source = SourceLine(item / pieces);
            std::byte* const line = Advance(to, item / pieces * padded.back() * pixel_bytes);
            const auto fill = [&](int64_t from, int64_t until) {
              std::memset(line + from * pixel_bytes, filler, (until - from) * pixel_bytes);
            };
            const int64_t begin = item % pieces * piece;
            const int64_t end = std::min(padded.back(), begin + piece);
            const int64_t first = source < 0 ? end : std::clamp(before.back(), begin, end);
            const int64_t last = std::clamp(before.back() + length, first, end);
            fill(begin, are_adjacent ? first : last);
            fill(last, end);
            if (first == last) continue;
            const auto* const pixels =
                static_cast<const uint8_t*>(operands[kLeft]) + (source * length + first - before.back()) * source_bytes;
            if (are_adjacent) {
              Convert(pixels, (last - first) * channels, zero, line + first * pixel_bytes);
            } else {
              ConvertApart(pixels, last - first, zero, line + first * pixel_bytes);
            }
          }
        });
  }
};

}  // namespace

PaddedImage::PaddedImage(DType dtype, Arithmetic arithmetic, const AxisInts& sizes, const AxisInts& pads)
    : flip(FlipOf(dtype)) {
  const int64_t channels = sizes.back();
  pixel_words = PixelWords(arithmetic, channels);
  Stager stager = {arithmetic, flip, sizes, {sizes[0]}, {0}, pixel_words * kWordBytes};
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    stager.padded.push_back(pads[i] + sizes[1 + i] + pads[pads.size() / 2 + i]);
    stager.before.push_back(pads[i]);
  }
  strides = DenseAxisStrides(stager.padded);
  for (int64_t& stride : strides) stride *= stager.pixel_bytes;
  const bool is_ready =
      arithmetic == Arithmetic::kFloats || (arithmetic == Arithmetic::kQuads && flip == 0 && channels % 4 == 0);
  const int64_t bytes = ElementCount(stager.padded) * stager.pixel_bytes;
  if (bytes > 0 && (!is_ready || std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; }))) {
    staging = {kLeft, bytes, std::move(stager)};
  }
}

}  // namespace opexpand::products
