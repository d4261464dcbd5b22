// A batch of 1 has a plan of its own. Most servers soon meet both kinds, so the other one is planned ahead.
#pragma once

#include <optional>

#include "opexpand/executor/plan_cache.h"

namespace opexpand::inline internal {

// The frame, with inputs whose smallest open size is 2 instead of 1, or else 1. Their contents are undefined. Nullopt
// if no size is open.
std::optional<Frame> WithOtherBatch(const Graph& graph, Frame frame);

}  // namespace opexpand::inline internal
