// What the passes on quantised models share. Backends run DequantizeLinear → op → QuantizeLinear as one integer unit.
#pragma once

#include <vector>

#include "opexpand/expander/lower.h"
#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {

inline constexpr std::string_view kQuantize = "QuantizeLinear";
inline constexpr std::string_view kDequantize = "DequantizeLinear";

bool IsQuantized(const Graph& graph);

bool HasZeroPoint(const Node& node);
// Says where quantisation became float arithmetic, and where a unit became several float ops.
Strings QuantizationWarnings(const Graph& result, const std::vector<Decision>& decisions);

}  // namespace opexpand::inline internal
