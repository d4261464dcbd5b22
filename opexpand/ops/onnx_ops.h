// The signatures of ONNX's ops.
#pragma once

#include "opexpand/ir/signature.h"

namespace opexpand::inline internal {

// Declares every op of ONNX's domains in its canonical form: as the newest opset spells it, but with the defaults and
// also the types of kBaseOpset. Attributes are added for what only older opsets have.
//   Softmax, LogSoftmax, Hardmax: flatten = 1 acts over all the axes from `axis` on, as before opset 13.
//   GroupNormalization: per_group = 1 has one scale and bias for each group, as before opset 21.
//   Gemm: an A of unknown rank is a matrix, as before opset 29, unless any_rank = 1.
//   Reshape: zeros_agree = 1 promises that the input has a 0 wherever the shape has, so `allowzero` can be left out.
//   AveragePool: count_overhang = 1 also counts what ceil_mode adds beyond the padding, as old runtimes do before opset
//   19. No file reads so. before_19 = 1 marks a node that was read from such an opset, and may stay in one.
void DeclareOnnxOps(OpRegistry& ops);

}  // namespace opexpand::inline internal
