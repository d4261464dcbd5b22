// Finds where two models part on a sample, although each piece agrees.
#pragma once

#include "opexpand/verify/model_pair.h"
#include "opexpand/verify/pieces.h"

namespace opexpand::inline internal {

struct Parting {
  std::string value;
  std::string mismatch;
  // A discontinuous op has turned a difference that was within tolerance into a jump.
  bool is_jump = false;
  bool is_random = false;
  bool is_gradual = false;  // Roundings have piled up, and no one piece has made much of them.
};

// On the way to that output.
Parting FindParting(const Terms& terms, ModelPair& models, const Cutter& cutter, const Feeds& inputs,
                    const std::string& output);

}  // namespace opexpand::inline internal
