// What follows for one node from the traits of its op.
#pragma once

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// Whether it is ONNX's own op with that trait, whose attributes suit that op if it is emitted again.
inline bool IsStandard(const Operation& op, OpTrait trait) { return op.signature().standard && op.Is(trait); }

// The leading inputs that hold data, and not axes, bounds or scales.
size_t DataInputCount(const Call& call);

// Constant and Identity, which compute nothing, and which every backend has.
bool IsTrivial(const OpSignature& op);

// Whether the op broadcasts its inputs with each other, and they differ in shape.
bool BroadcastsImplicitly(const Call& call);

// Whether it only holds floats within limits, as Clip and Max do.
bool IsLimit(const Call& call);

// Whether the op is sure not to fail on any integer in that input, as it may on an index, a size or a divisor.
bool MayBeAnyInteger(const Operation& op, size_t input);

// Whether an operand or a result is known to have more axes.
bool IsAboveRank(const Call& call, int64_t max_rank);

}  // namespace opexpand::inline internal
