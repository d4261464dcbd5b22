// The one table that decides the common type of mixed operands.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand {

// Nullopt where no type holds both: uint16, uint32 or uint64 with a signed integer, or a type that only passes through.
std::optional<DType> Promote(DType a, DType b);

// For each input, the dtype that its signature group agrees on; kUnknown for an absent input, or where no dtype of the
// group is known. Throws, naming op, inputs and types, if a group has no common type.
std::vector<DType> CommonInputTypes(const Call& call);

// The dtype that the signature fixes for an output: that of an input in its group, or the group's only type.
DType SignatureOutputType(const Call& call, size_t output);

}  // namespace opexpand
