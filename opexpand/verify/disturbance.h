// Makes a model disturb its own values by a rounding. How far its results then move is the yardstick for a difference.
#pragma once

#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

struct Disturbance {
  // Each value that an op rounds, or reads and then rounds, is scaled by a rounding of this type. With none, only the
  // ops that runtimes compute to an absolute error are disturbed.
  std::optional<DType> precision;
  // The other model, if a conversion has made it narrower. A value that is wide there too is disturbed only as much.
  const ValueFacts* converted = nullptr;
};

// Binary ONNX, each of whose runs gives other results. Small whole numbers stay as they are, since they are exact.
std::string Disturbed(const SourceModel& model, const Disturbance& how);

}  // namespace opexpand::inline internal
