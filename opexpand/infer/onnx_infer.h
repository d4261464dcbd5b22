// ONNX's own type and shape inference, as the last fallback of CppInfer.
#pragma once

#include <optional>

#include "opexpand/infer/expander_infer.h"

namespace opexpand::inline internal {

// Nullopt for an op that ONNX does not know.
std::optional<Abstracts> InferWithOnnx(const Call& call, const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
