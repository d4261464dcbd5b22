// The rule library.
#pragma once

#include "opexpand/expander/pattern.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// Declares the ops that ONNX lacks, and adds all built-in rules. ONNX's own ops must be declared already.
void RegisterBuiltinRules(RuleRegistry& rules);

// Gelu, Swish, HardSwish, LayerNormalization and RMSNormalization. The rules must be registered already.
void RegisterBuiltinPatterns(PatternRegistry& patterns);

}  // namespace opexpand::inline internal
