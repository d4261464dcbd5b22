// Moves each dequantisation of bytes to just before its first reader, so that what waits in memory is the bytes.
#pragma once

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

Graph WithBytesWidenedLate(Graph graph);

}  // namespace opexpand::inline internal
