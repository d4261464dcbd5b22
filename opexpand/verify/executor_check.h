// The executor's part in a verification. It judges where ONNX Runtime can't run the rewritten model, and shows the
// overflows of 16-bit floats that ONNX Runtime hides by widening them. Otherwise it only gives a second opinion.
#pragma once

#include "opexpand/runtime/ort_host.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

// A sample that has a reference.
struct ExecutorTask {
  size_t index;  // Of its check.
  Feeds inputs;
  Feeds expected;
  bool extreme = false;
};

// Whether it computes in a 16-bit float, whose overflows only an unfused run shows. It need not be inferred.
bool HasHalves(const Graph& graph);

// Adds runs to the samples' checks, whose first is that on ONNX Runtime, and notes.
void CheckOnExecutor(const Model& original, const Model& rewritten, const std::vector<ExecutorTask>& tasks,
                     const Context& context, const KernelRegistry& kernels, const VerifyOptions& options,
                     Verification& verification);

// Compares with outputs for which there is no yardstick, by DefaultTolerance().
RunCheck CheckByMagnitude(std::string runner, const Attempt& result, const Feeds& expected, const Graph& original,
                          const Graph& rewritten, const VerifyOptions& options);

// What the executor says of inputs that have crashed ONNX Runtime: it names the node.
std::string CauseOfCrash(const Model& model, const Feeds& inputs, const Context& context,
                         const KernelRegistry& kernels);

}  // namespace opexpand::inline internal
