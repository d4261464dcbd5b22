#include "opexpand/kernels/products/panels.h"

#include <cstring>

#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {

void CopyPanel(const std::byte* from, int64_t row_bytes, int64_t column_bytes, int64_t rows, int64_t columns, void* to,
               int64_t width) {
  if (columns < width) std::memset(to, 0, rows * width * kWordBytes);
  if (column_bytes != kWordBytes && row_bytes == kWordBytes) {
    return TransposeWords(from, to, {rows, 1, width}, {columns, column_bytes / kWordBytes, 1});
  }
  // Pieces of a fixed size are copied without a call.
  constexpr int64_t kPiece = 8;
  const int64_t in_pieces = column_bytes == kWordBytes ? columns / kPiece * kPiece : 0;
  for (int64_t row = 0; row < rows; ++row, from += row_bytes, to = Advance(to, width * kWordBytes)) {
    for (int64_t i = 0; i < in_pieces; i += kPiece) {
      std::memcpy(Advance(to, i * kWordBytes), from + i * kWordBytes, kPiece * kWordBytes);
    }
    for (int64_t i = in_pieces; i < columns; ++i) {
      std::memcpy(Advance(to, i * kWordBytes), from + i * column_bytes, kWordBytes);
    }
  }
}

}  // namespace opexpand::products
