// ONNX's op schemas, as services for the folders that don't see libonnx.
#pragma once

#include <optional>
#include <string>

#include "opexpand/infer/expander_infer.h"

namespace opexpand {

// Declares every op of ONNX's domains in its canonical form: as the newest opset spells it, with three attributes added
// for meanings that only older opsets have.
//   Softmax, LogSoftmax, Hardmax: flatten = 1 acts over all the axes from `axis` on, as before opset 13.
//   GroupNormalization: per_group = 1 has one scale and bias for each group, as before opset 21.
//   AveragePool: count_overhang = 1 also counts what ceil_mode adds beyond the padding, as ONNX Runtime does before 19.
void DeclareOnnxOps(OpRegistry& ops);

// Why that opset can't spell the call, with its attributes and dtypes; nullopt if the writer can write it there.
std::optional<std::string> WhyUnspellable(const Call& call, int opset);

// ONNX's own type and shape inference; nullopt for an op that it does not know.
std::optional<Abstracts> InferWithOnnx(const Call& call, const ExpanderInfer& infer);

}  // namespace opexpand
