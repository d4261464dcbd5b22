// When a Reshape's size of 0 means the same whether it is a size or "copy".
#pragma once

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

// Whether the input's size on that axis is sure to be 0 in every run in which `size` is.
bool CopiesOnlyZero(const Dim& size, const Shape& input, int64_t axis);

}  // namespace opexpand::inline internal
