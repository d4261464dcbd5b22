// From what a user asks of a comparison to what the verifier takes.
#pragma once

#include "opexpand/toolkit/requests.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

// The user's samples, matched to the inputs and outputs of `model`. Throws if it takes none of them.
std::vector<Sample> GivenSamples(const ComparisonRequest& request, const Model& model);

// With these in the place of all its own.
ComparisonRequest WithSamples(ComparisonRequest request, std::vector<Sample> samples);

Sample SampleOf(const std::vector<InputValue>& values);

VerifyOptions MakeVerifyOptions(const ComparisonRequest& request, const Model& model);

}  // namespace opexpand::inline internal
