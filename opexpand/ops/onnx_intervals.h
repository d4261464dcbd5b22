// Bounds on the results of ONNX's ops, where they follow neither from traits nor well from a rule.
#pragma once

#include <map>
#include <string_view>

#include "opexpand/ir/traits.h"

namespace opexpand::inline internal {

std::map<std::string_view, IntervalFunction> OnnxIntervals();

}  // namespace opexpand::inline internal
