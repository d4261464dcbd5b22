#include "opexpand/rules/builtin.h"

#include "opexpand/rules/families.h"

namespace opexpand {

void RegisterBuiltinRules([[maybe_unused]] RuleRegistry& rules) {
  // Elementwise ops, reductions and data movement.

  // Windows, sampling, sequences and linear algebra.

  // Attention, quantisation and ONNX Runtime's ops.
}

}  // namespace opexpand
