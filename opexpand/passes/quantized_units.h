// What the passes on quantised models share. Backends run DequantizeLinear → op → QuantizeLinear as one integer unit.
#pragma once

#include <vector>

#include "opexpand/expander/lower.h"
#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {

inline constexpr std::string_view kQuantize = "QuantizeLinear";
inline constexpr std::string_view kDequantize = "DequantizeLinear";

// Whether it makes floats of the same values from an input of uint8: by a Cast, or as codes with a scale of 1.
bool WidensByteInput(const Graph& graph, const Node& node);
// Such a node does not count.
bool IsQuantized(const Graph& graph);

bool HasZeroPoint(const Node& node);
// Says where quantisation became float arithmetic, and where a unit became several float ops.
Strings QuantizationWarnings(const Graph& result, const std::vector<Decision>& decisions);

}  // namespace opexpand::inline internal
