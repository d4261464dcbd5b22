// Tensors that a model in ONNX text states in its comments, as test cases and the samples of rules do.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// The JSON of each line of the form "# name = JSON", by name.
std::map<std::string, std::string> StatedValues(std::string_view text);

// Reads a number, a bool, nested lists of them, or {"shape": [2, 3], "fill": 0}. NaN, Infinity and -Infinity are
// numbers.
Tensor TensorFromJson(std::string json, DType dtype);

}  // namespace opexpand::inline internal
