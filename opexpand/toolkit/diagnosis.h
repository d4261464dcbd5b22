// Finds why nodes are blocked, by trying the options that may help.
#pragma once

#include "opexpand/toolkit/command_text.h"

namespace opexpand::inline internal {

struct Diagnosis {
  std::vector<Cause> causes;
  std::optional<Cure> cure;  // With the user's own options. It was tried, and leaves nothing blocked.
};

// `assessment` is of the model as `preparation` leaves it. Its findings gain their advice.
Diagnosis Diagnose(const Toolkit& toolkit, const Model& model, const ModelPreparation& preparation,
                   const Target& target, RewriteOptions options, Assessment& assessment);

}  // namespace opexpand::inline internal
