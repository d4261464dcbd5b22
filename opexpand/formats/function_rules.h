// ONNX functions as rules: the user's, from a file, and the bodies that ONNX's schemas carry.
#pragma once

#include <string>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// Makes each function of the file a rule for the op of its name, preferred to the built-in ones, and declares the op if
// nobody has. The file is a model, or ONNX text with functions alone. Operands of mixed types are cast as in any rule,
// and a float32 or int64 scalar Constant takes the type of the tensor that it meets, like a C++ scalar.
void AddFunctionRules(const std::string& path, RuleRegistry& rules);

// Lends ONNX's function body to each standard op that has one, and no rule so far. They don't stand behind our own
// rules, since several lose accuracy where those decline.
void AddOnnxFunctionBodies(RuleRegistry& rules);

}  // namespace opexpand::inline internal
