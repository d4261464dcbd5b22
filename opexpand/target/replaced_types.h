// Which of a node's types change where one dtype takes the place of another.
#pragma once

#include "opexpand/target/op_limits.h"

namespace opexpand::inline internal {

DType Mapped(DType dtype, const TypeMap& types);

// Nothing says what other types would mean to an unknown op, to a sequence, or to bits that are reinterpreted.
bool KeepsItsTypes(const Call& call, const TypeMap& types);

// The new dtype of that input or output, or its old one where the op's signature does not allow the new.
DType ReplacedType(const Call& call, bool input, size_t index, const TypeMap& types);

// Whether any of the call's types would change. Casts are the way to and from the rest, and don't count.
bool HasReplacedTypes(const Call& call, const TypeMap& types);

}  // namespace opexpand::inline internal
