// Converts a model to other types, runs the result, and keeps wide what that shows to need it.
#pragma once

#include "opexpand/arithmetic/remedies.h"

namespace opexpand::inline internal {

struct NarrowedModel {
  Model model;
  std::vector<KeptWide> kept;
  std::vector<Fusion> fusions;
  std::optional<ArithmeticReport> report;  // If floats became narrower.
};

NarrowedModel ConvertModel(const Model& model, const TypeMap& types, const Target& target,
                           const RewriteOptions& options, const Lab& lab);

}  // namespace opexpand::inline internal
