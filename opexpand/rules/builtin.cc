#include "opexpand/rules/builtin.h"

#include "opexpand/rules/families.h"

namespace opexpand {

void RegisterBuiltinRules(RuleRegistry& rules) {
  // Elementwise ops, reductions and data movement.
  AddArithmeticRules(rules);
  AddLogicRules(rules);
  AddActivationRules(rules);
  AddNormalizationRules(rules);
  AddReductionRules(rules);
  AddShapeRules(rules);
  AddMovementRules(rules);
  AddIndexingRules(rules);

  // Windows, sampling, sequences and linear algebra.

  // Attention, quantisation and ONNX Runtime's ops.
}

}  // namespace opexpand
