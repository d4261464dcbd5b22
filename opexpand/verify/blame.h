// Says where a difference comes from, and saves it.
#pragma once

#include "opexpand/verify/piece_check.h"

namespace opexpand::inline internal {

// Tells which source node, and which rules, gave the value.
Divergence Blame(const Graph& original, const Graph& rewritten, const std::string& value, std::string mismatch,
                 std::string inputs);

// Writes original.onnx, rewritten.onnx and test_data_set_0/input_N.pb, on which `verify --inputs` fails again.
void SaveDifference(const Difference& difference, const std::string& folder);

}  // namespace opexpand::inline internal
