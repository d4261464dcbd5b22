// The values inside a model, computed in batches that fit into memory.
#pragma once

#include "opexpand/verify/ort_host.h"
#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

class InnerValues {
 public:
  // `wanted` lists what will be asked for, in that order. The other model's facts may have fixed sizes where this one's
  // have none. It borrows both.
  InnerValues(OrtHost& host, const SourceModel& model, const ValueFacts& other_facts, Feeds inputs,
              std::vector<Strings> wanted);

  // Those of the index-th list. One that the model can't compute on these inputs is missing.
  Feeds At(size_t index);

 private:
  void ComputeFrom(size_t index);
  std::set<std::string> StillNeeded() const;

  OrtHost& host_;
  const SourceModel& model_;
  const ValueFacts& other_facts_;
  Feeds inputs_;
  std::vector<Strings> wanted_;
  Feeds batch_;                // With what later batches start from.
  std::vector<bool> has_run_;  // By node.
  size_t batch_end_ = 0;
};

}  // namespace opexpand::inline internal
