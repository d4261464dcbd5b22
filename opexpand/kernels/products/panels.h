// How the right factor of a product lies in memory: in panels of columns, a few vectors wide, of 32-bit words.
#pragma once

#include <cstddef>
#include <cstdint>

#include "opexpand/ir/dtype.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {

inline constexpr int64_t kWordBytes = 4;

struct VectorUnit {
  int64_t lanes;
  int64_t panel_columns;
  bool sums_bytes;            // It adds four products of bytes in one instruction, as VNNI does.
  bool adds_beside_products;  // Sums of floats have units of their own, and a loop for kPairedFloats is generated.
};

VectorUnit CurrentVectorUnit();

// What a word of either factor holds. Sums are float32 for the first, and otherwise int32 that wrap around.
enum class Arithmetic {
  kFloats,
  kInts,
  kPairs,  // Two int16.
  kQuads,  // Four uint8 on the left, and four int8 on the right.
  // Only the innermost loop tells these apart.
  kSmallQuads,  // Quads of which two products fit int16.
  kByFloat16,   // Floats, whose right factor lies in 16 bits.
  kByBFloat16,
  kPairedFloats,  // See MatrixPass.
};

// What makes a byte of int8 or uint8 unsigned, and keeps the order.
constexpr uint8_t FlipOf(DType bytes) { return bytes == DType::kInt8 ? 0x80 : 0; }

// So many words hold a pixel of the left factor. Channels of bytes are filled up to a multiple of four.
constexpr int64_t PixelWords(Arithmetic arithmetic, int64_t channels) {
  if (arithmetic == Arithmetic::kFloats) return channels;
  return DivideUp(channels, 4) * (arithmetic == Arithmetic::kPairs ? 2 : 1);
}

inline constexpr int64_t kPairedSteps = 128;

// Weights of (code - zero) * scale + offset. A panel is a list of blocks along the depth. Each has a header, with a row
// of scales, of zeros and of offsets, as far as those differ, and then rows of codes. With 4 bits, the low halves of a
// word's bytes come before their high halves.
struct CodeFormat {
  static constexpr int64_t kLargestBlock = 128;

  int64_t bits = 8;
  int64_t block = 0;
  bool has_zeros = false;
  bool has_offsets = false;
  float zero = 0;                // Of all, unless has_zeros.
  const float* table = nullptr;  // If set, the 16 values that stand in for the codes.
  DType header = DType::kFloat32;

  // For one column.
  int64_t header_width() const { return IsHalf(header) ? 2 : kWordBytes; }
  int64_t header_bytes() const { return (1 + (has_zeros ? 1 : 0) + (has_offsets ? 1 : 0)) * header_width(); }
  int64_t block_bytes() const { return header_bytes() + block * bits / 8; }
};

struct Panels {
  enum class Coding {
    kWords,    // As the kernel reads them. The last vector of a row may be read whole.
    kStrided,  // Words that lie anyhow, which are copied as they are needed.
    kColumns,  // The same, where each column is whole vectors of adjacent floats, and few rows meet them.
    // Four int8 to a word. A row comes first with, for kQuads, each column's sum, and for kPairs its zero point twice.
    // For kQuads and several taps, a row of sums for each tap comes last.
    kBytes,
    kCodes,
    kFloat16,  // Floats in half a word each.
    kBFloat16,
  };

  Coding coding = Coding::kWords;
  const std::byte* data = nullptr;
  int64_t panel_bytes = 0;   // From one panel to the next.
  int64_t row_bytes = 0;     // From one row to the next.
  int64_t column_bytes = 0;  // For kStrided and kColumns.
  CodeFormat codes;
  bool has_small_bytes = false;  // None is beyond 64 either way.
  int64_t balance_at = 0;        // If not 0, from the first panel to the matrix's Balance.
};

// Copies a part of one panel into rows of `width` words, which are filled up with zeros.
void CopyPanel(const std::byte* from, int64_t row_bytes, int64_t column_bytes, int64_t rows, int64_t columns, void* to,
               int64_t width);

}  // namespace opexpand::products
