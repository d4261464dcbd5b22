// What a value depends on.
#pragma once

#include <cstdint>
#include <functional>

#include "opexpand/analysis/dataflow.h"

namespace opexpand::inline internal {

// A set of these. With none, the value follows from constants alone.
using Sources = uint8_t;
inline constexpr Sources kFromSizes = 1;    // The shape of a value that is not constant.
inline constexpr Sources kFromLayout = 2;   // The contents of an input that is a mask, positions or lengths.
inline constexpr Sources kFromData = 4;     // The contents of another input, or of what a loop hands its body.
inline constexpr Sources kFromChance = 8;   // A random op.
inline constexpr Sources kFromEffect = 16;  // An ordered or unknown op, or one that the caller has marked.
inline constexpr Sources kFromContents = kFromLayout | kFromData | kFromChance;
inline constexpr Sources kFromInputs = kFromSizes | kFromLayout | kFromData;

struct SourceMarks {
  // For an input of the main graph. Without it, each is kFromData.
  std::function<Sources(ValueId input)> of_input;
  std::function<bool(const Node& node)> has_effect;
};

GraphFacts<Sources> TraceSources(const Graph& graph, const SourceMarks& marks = {});

}  // namespace opexpand::inline internal
