// What follows where a backend's importer makes 64-bit types 32-bit.
#pragma once

#include <optional>
#include <string>

#include "opexpand/target/target.h"

namespace opexpand::inline internal {

// Why narrowing would change what the node computes, as far as its constants tell.
std::optional<std::string> WhyNarrowingBreaks(const Call& call, const Target& target);

// One for each narrowed type that has values which only a run can tell.
Strings NarrowingWarnings(const Graph& graph, const Target& target);

}  // namespace opexpand::inline internal
