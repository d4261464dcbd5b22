// The samples that two models are compared on.
#pragma once

#include "opexpand/measure/sample_source.h"
#include "opexpand/verify/model_pair.h"

namespace opexpand::inline internal {

// `graph` is the original's, with the rewritten model's input types.
std::vector<Wish> WishesFor(const Graph& graph, const ModelPair& models, const SampleSource& source);

}  // namespace opexpand::inline internal
