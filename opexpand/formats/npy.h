// NumPy's .npy format, version 1 to 3.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// Reads a file of a known size from a stream. Takes either byte order, and C or Fortran order.
class NpyReader {
 public:
  // `read` fills all that it is given. Only the header is read here, and checked against the size.
  NpyReader(uint64_t size, std::function<void(std::span<char> to)> read);

  DType dtype() const { return dtype_; }
  const Ints& sizes() const { return sizes_; }
  Tensor ReadElements() &&;

 private:
  std::function<void(std::span<char>)> read_;
  DType dtype_;
  Ints sizes_;
  bool is_big_endian_;
  bool is_in_fortran_order_;
};

Tensor ParseNpy(std::string_view file);
// What precedes the tensor's bytes in a file.
std::string NpyHeader(const Tensor& tensor);

}  // namespace opexpand::inline internal
