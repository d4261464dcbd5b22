// Turns C++ scalars into constants.
#pragma once

#include "opexpand/emitter/value.h"

namespace opexpand::inline internal {

// The type that a scalar takes beside a tensor of type `beside`: that type, unless the scalar is of a higher kind.
// With kUnknown, the scalar's own: bool, int64 or float32.
DType ScalarType(const Operand& scalar, DType beside);

// Throws if the scalar overflows the type, or is nonzero and rounds to 0.
Tensor ScalarTensor(const Operand& scalar, DType dtype);

}  // namespace opexpand::inline internal
