// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// Takes either byte order, and C or Fortran order.
Tensor ParseNpy(std::string_view file);
// What precedes the tensor's bytes in a file.
std::string NpyHeader(const Tensor& tensor);

}  // namespace opexpand::inline internal
