// Keeps ONNX Runtime's products exact. Without VNNI it sums pairs of uint8 by int8 products in 16 bits, which
// saturates, and it multiplies by blocks of 2-bit codes through rounded tables.
#pragma once

#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

// Binary ONNX in which such products have their int8 weights and zero points shifted into uint8, and 2-bit
// codes widened to 4, which means the same.
// `proto` is the model's own, or one made from it that keeps its names.
std::string WithExactProducts(const SourceModel& model, onnx::ModelProto proto);
inline std::string WithExactProducts(const SourceModel& model) { return WithExactProducts(model, model.proto()); }

}  // namespace opexpand::inline internal
