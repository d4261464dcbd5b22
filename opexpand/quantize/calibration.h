// Decides the grids and codes of a model, node after node, on the values that the quantised nodes before give.
#pragma once

#include "opexpand/quantize/plan.h"
#include "opexpand/quantize/stepper.h"
#include "opexpand/quantize/units.h"

namespace opexpand::inline internal {

struct CalibrationSteps {
  bool corrects_biases = true;
  bool feeds_errors_back = true;
  bool clips_boldly = false;
};

// The model is inferred, and its values are named apart.
QuantizationPlan Calibrate(const Model& model, const Units& units, const QuantizationScheme& scheme,
                           std::span<const Sample> samples, const CalibrationSteps& steps, const Lab& lab);

}  // namespace opexpand::inline internal
