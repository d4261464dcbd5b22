// An input that takes frames says so in its metadata, with the order of their channels.
#pragma once

#include <optional>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

enum class PixelOrder { kRgb, kBgr };

void RecordPixelOrder(PixelOrder order, GraphValue& input);
std::optional<PixelOrder> PixelOrderOf(const GraphValue& input);

}  // namespace opexpand::inline internal
