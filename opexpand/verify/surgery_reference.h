// What a model must compute after surgery, from runs of the files that it was made of. No graph takes part in the steps
// between them.
#pragma once

#include "opexpand/formats/temporary_folder.h"
#include "opexpand/runtime/ort_host.h"
#include "opexpand/verify/surgery_check.h"

namespace opexpand::inline internal {

// A model on ONNX Runtime, from its own file if it has one. It borrows its arguments.
class HostedSource {
 public:
  HostedSource(const SurgerySource& source, OrtHost& host) : source_(source), hosted_(host, Bytes()) {}

  // It takes what it needs of the inputs. Throws if it is refused.
  Feeds Run(const Feeds& inputs);

 private:
  std::string Bytes();

  const SurgerySource& source_;
  std::optional<TemporaryFolder> folder_;
  HostedModel hosted_;
};

class SurgeryReference {
 public:
  // It borrows both.
  SurgeryReference(const Surgery& surgery, OrtHost& host);

  // The inputs are those of the model after surgery.
  Attempt Run(Feeds inputs);
  // "the original, run once for each row", and the like.
  std::string description() const;

 private:
  Feeds RunJoined(const Feeds& inputs);
  Feeds RunRows(const Feeds& inputs, const RowAxes& axes);

  const Surgery& surgery_;
  HostedSource first_;
  std::optional<HostedSource> second_;
};

}  // namespace opexpand::inline internal
