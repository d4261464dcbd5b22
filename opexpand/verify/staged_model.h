// A file's model on ONNX Runtime. That names each Cast which it puts around a 16-bit op by a search of all nodes, so a
// long model with such ops is loaded in stages.
#pragma once

#include <deque>

#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

class StagedModel {
 public:
  // `bytes_of` gives what is loaded for the model, or for a stage of it.
  StagedModel(OrtHost& host, const SourceModel& model, const std::function<std::string(const SourceModel&)>& bytes_of);

  // As those of HostedModel.
  Attempt Run(const Feeds& inputs);
  bool is_refused() const;
  void Unload();

 private:
  std::deque<HostedModel> stages_;
  std::vector<Strings> inputs_;  // Of each stage, if there are several.
  Strings outputs_;
};

}  // namespace opexpand::inline internal
