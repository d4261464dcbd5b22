// The signatures of ONNX's ops.
#pragma once

#include "opexpand/ir/signature.h"

namespace opexpand::inline internal {

// Declares every op of ONNX's domains in its canonical form: as the newest opset spells it, with three attributes added
// for meanings that only older opsets have.
//   Softmax, LogSoftmax, Hardmax: flatten = 1 acts over all the axes from `axis` on, as before opset 13.
//   GroupNormalization: per_group = 1 has one scale and bias for each group, as before opset 21.
//   AveragePool: count_overhang = 1 also counts what ceil_mode adds beyond the padding, as ONNX Runtime does before 19.
void DeclareOnnxOps(OpRegistry& ops);

}  // namespace opexpand::inline internal
