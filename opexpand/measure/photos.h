// Samples from JPEG and PNG files, for a model that takes frames.
#pragma once

#include "opexpand/measure/given_inputs.h"

namespace opexpand::inline internal {

// Returns false if the path is neither a photo nor a folder with such. A fixed batch takes several for each sample.
bool ForEachPhotoSample(const Graph& graph, const std::string& path, const SampleVisitor& visit);

}  // namespace opexpand::inline internal
