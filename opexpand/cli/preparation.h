// The options that change a model's interface before it is rewritten.
#pragma once

#include <optional>

#include "opexpand/cli/options.h"

namespace opexpand::cli {

struct Prepared {
  Model model;
  // To verify against: the values of the inputs that became constants, or the part of the original that a cut left.
  Feeds frozen_inputs;
  std::optional<Model> cut_original;
};

// --dim, --shape, --const, --from, --to and --convert.
class PreparationOptions {
 public:
  void Declare(Arguments& arguments);
  Prepared Apply(const Model& original, const Toolkit& toolkit) const;

 private:
  void FixShapes(Model& model, bool of_cut_inputs) const;

  DimOptions dims_;
  Strings shapes_;
  Strings constants_;
  Strings from_;
  Strings to_;
  Strings conversions_;
};

}  // namespace opexpand::cli
