// Right-aligned broadcasting over bounded dims.
#pragma once

#include <optional>

#include "opexpand/ir/operation.h"

namespace opexpand {

// Nullopt if no sizes of the two broadcast.
std::optional<Dim> BroadcastDims(const Dim& a, const Dim& b);
std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// The broadcast shape of all the call's inputs. A failure names the op, both inputs, their shapes and the axis.
Shape BroadcastInputs(const Call& call);

}  // namespace opexpand
