// Seeks sizes that a model takes, with inference as the judge.
#pragma once

#include "opexpand/infer/expander_infer.h"
#include "opexpand/verify/seeding.h"

namespace opexpand::inline internal {

// Starts from the style's sizes, and changes whichever lets inference get furthest, until it gets through or nothing
// helps. Returns `fixed` with the changes added.
DimSizes SeekSizes(const Model& model, const SampleStyle& style, const DimSizes& fixed, const Feeds& given,
                   const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
