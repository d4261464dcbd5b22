// Runs a model on samples to see how large its values get.
#pragma once

#include "opexpand/passes/precision_plan.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand::inline internal {

// Of the main graph's floats, without the elements that stand for infinity.
ObservedRanges ObserveRanges(const Toolkit& toolkit, Model model, const std::vector<Sample>& samples);

}  // namespace opexpand::inline internal
