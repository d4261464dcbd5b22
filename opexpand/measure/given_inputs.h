// A user's inputs, in the types of the model's.
#pragma once

#include "opexpand/measure/samples.h"

namespace opexpand::inline internal {

// NumPy makes float64 and int64 unless it is told otherwise. So floats are rounded to the input's, and integers change
// their width; int64 also becomes bools or floats. Throws if that loses a value. Any other tensor stays as it is.
Tensor AsInput(const Tensor& tensor, const GraphValue& input);

// As ReadSamples(), with one in memory at a time.
using SampleVisitor = std::function<void(Sample sample)>;
void ForEachSample(const Graph& graph, const std::string& folder, const SampleVisitor& visit);

// As ReadInputs(), with a label that names the arrays which were left out.
Sample ReadOneSample(const Graph& graph, const std::string& folder);

}  // namespace opexpand::inline internal
