// The families of built-in rules, one for each source file.
#pragma once

#include "opexpand/expander/rule.h"

namespace opexpand {

// Elementwise ops, reductions and data movement.

// Windows, sampling, sequences and linear algebra.

// Attention, quantisation and ONNX Runtime's ops.

}  // namespace opexpand
