#include "opexpand/ir/file_storage.h"

#include <algorithm>

namespace opexpand::inline internal {

Tensor Kept(const Tensor& tensor) {
  if (!IsInFile(tensor)) return tensor;
  Tensor copy = Tensor::Allocate(tensor.dtype(), tensor.sizes());
  // Piece by piece, so that it is never in memory twice.
  constexpr size_t kPiece = size_t{4} << 20;
  for (size_t at = 0; at < tensor.bytes().size(); at += kPiece) {
    const std::span piece = tensor.bytes().subspan(at, std::min(kPiece, tensor.bytes().size() - at));
    std::ranges::copy(piece, copy.mutable_data<std::byte>() + at);
    // With the piece before, which reading this one may have mapped again.
    dynamic_cast<const FileStorage&>(*tensor.storage())
        .Release({piece.data() - std::min(at, kPiece), piece.data() + piece.size()});
  }
  return copy;
}

}  // namespace opexpand::inline internal
