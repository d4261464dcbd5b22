// The sources of expected values: ONNX Runtime, and opexpand's executor for what that can't run.
#pragma once

#include "opexpand/backends/backend.h"
#include "opexpand/verify/ort_host.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

// All borrowed.
struct Runtimes {
  const Context& context;
  const KernelRegistry& kernels;
  OrtHost& host;
};

class Original {
 public:
  // `prepared` is the model after its dims were fixed and its inputs frozen. It borrows all its arguments.
  Original(const Subject& original, const Model& prepared, const Feeds& frozen_inputs, const Runtimes& runtimes);

  // The outputs of `prepared`, in its order, or the reason why not. Once ONNX Runtime has run a sample it alone judges.
  std::optional<std::vector<Tensor>> Run(const Feeds& inputs);
  const std::string& refusal() const { return refusal_; }
  // From now on the executor runs the samples.
  void TurnToExecutor() { uses_executor_ = true; }
  std::string description() const;

 private:
  std::vector<Tensor> RunOnExecutor(const Feeds& inputs);
  void FillGaps(std::vector<Tensor>& outputs, const Feeds& inputs);

  const Model& original_;
  const Model& prepared_;
  const Feeds& frozen_inputs_;
  const Runtimes& runtimes_;
  HostedModel on_ort_;
  std::optional<Executor> executor_;
  bool uses_executor_ = false;
  std::string refusal_;
};

// For the parts of a rewritten model. These values only steer the search, so the faster executor goes first. A sample
// that neither takes has no results.
Results RunPart(const Model& part, const std::vector<Feeds>& samples, const Runtimes& runtimes);

}  // namespace opexpand::inline internal
