// What ONNX's schemas don't say of its ops: their traits, and which are random.
#pragma once

#include "opexpand/ir/signature.h"

namespace opexpand::inline internal {

// Adds them to the signature of any version of an op of ONNX's.
void AddOnnxTraits(OpSignature& signature);

}  // namespace opexpand::inline internal
