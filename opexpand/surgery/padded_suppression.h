// Gives NonMaxSuppression a result of a fixed size.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// Each such node of the main graph selects at most so many boxes for an image and a class. Rows of zeros fill its
// result up, and a new output counts the others. Throws if there is no such node.
void PadSuppressions(Model& model, int64_t most, const OpRegistry& ops);

// The padded model in ONNX's own ops, as a reference.
Model WithStandardSuppressions(Model padded, const Context& context);

}  // namespace opexpand::inline internal
