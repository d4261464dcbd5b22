// A user's tensor, in the type of the input that it is for.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// NumPy makes float64 and int64 unless it is told otherwise. So floats are rounded to the input's, and integers change
// their width; int64 also becomes bools or floats. Throws if that loses a value. Any other tensor stays as it is.
Tensor AsInput(const Tensor& tensor, const GraphValue& input);

}  // namespace opexpand::inline internal
