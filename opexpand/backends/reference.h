// The sources of expected values: ONNX Runtime, and opexpand's executor for what that can't run.
#pragma once

#include "opexpand/backends/backend.h"
#include "opexpand/measure/runner.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

class Original {
 public:
  // `prepared` is the model after its dims were fixed and its inputs frozen. It borrows all its arguments.
  Original(const Subject& original, const Model& prepared, const Feeds& frozen_inputs, const Runtimes& runtimes);

  // Once ONNX Runtime has run a sample, it alone judges.
  Attempt Run(const Feeds& inputs);
  // The first.
  const std::string& refusal() const { return refusal_; }
  // From now on the executor runs the samples.
  void TurnToExecutor() { uses_executor_ = true; }
  std::string description() const;

 private:
  Attempt RunOnExecutor(const Feeds& inputs);
  void FillGaps(Feeds& outputs, const Feeds& inputs);

  const Model& original_;
  const Model& prepared_;
  const Feeds& frozen_inputs_;
  const Runtimes& runtimes_;
  HostedModel on_ort_;
  Runner on_executor_;
  bool uses_executor_ = false;
  std::string refusal_;
};

}  // namespace opexpand::inline internal
