// A bounded choice of the user's samples, of which some are kept apart from calibration.
#pragma once

#include "opexpand/arithmetic/lab.h"

namespace opexpand::inline internal {

struct SampleSet {
  std::vector<Sample> calibration;
  std::vector<Sample> held_out;
  int64_t given = 0;
};

// Reads each sample once, and keeps every one as likely as another. Throws if one does not fit the model or is not
// finite, or if too few differ.
SampleSet ChooseCalibrationSamples(const Model& model, const Lab& lab);

}  // namespace opexpand::inline internal
