// Tests rules with nothing but what was registered: each op's signature, rules and samples.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/expander/rule.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand {

struct RuleTest {
  enum class Outcome {
    kPassed,
    kNoReference,  // It passed the other checks, but nothing independent said what its values should be.
    kNotRun,       // It declined every case.
    kFailed,
  };

  std::string rule;      // "Softmax/shifted".
  std::string location;  // Where it was registered.
  int cases = 0;
  int referenced = 0;        // Of those, how many had an independent reference.
  std::string declined;      // Its first reason to decline a case.
  std::string failure;       // What was wrong in the smallest case that failed.
  std::string failing_case;  // That case in ONNX text, with its inputs in comments.

  Outcome outcome() const;
};

// Runs each rule of the op on the op's samples, over dtypes, over static, dynamic and empty shapes, and on extreme
// values. Inferred types must hold. Ordinary values must match those that the sample states, or else the op's
// reference's, or else ONNX Runtime's, or else those of the op's other rules. Extreme values in float16 and float32
// must match float64. A given `reference` takes the place of the registry's.
std::vector<RuleTest> TestRules(std::string_view op, const Context& context, const KernelRegistry& kernels,
                                const Strings& ort_op_libraries = {}, OpReference reference = nullptr);

// Their kernels are tested as a rule named "kernel" would be.
Strings OpsWithUsersKernels(const KernelRegistry& kernels, const OpRegistry& ops);

// One line, followed by the failing case if there is one.
std::string ToString(const RuleTest& test);

// What the rule emits, in ONNX text, for the first of its op's samples that it does not decline.
std::string RecipeOf(const Rule& rule, const Context& context);

}  // namespace opexpand
