// A model that is split into parts, which run one after another.
#pragma once

#include <vector>

#include "opexpand/ir/model.h"

namespace opexpand {

struct ModelPart {
  Model model;
  bool on_target = false;  // Otherwise it is left for the CPU.
  double share = 0;        // Of the work, roughly.
};

// A part's inputs have the names of the chain's inputs, or of earlier parts' outputs.
struct Chain {
  Strings inputs;
  Strings outputs;
  std::vector<ModelPart> parts;
};

// One model that runs all the parts, in the newest of their opsets. Throws if they don't connect.
Model JoinParts(const Chain& chain);

}  // namespace opexpand
