// Lets a computed value lie in memory in another order than row-major, where that spares a transposition.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/executor/group.h"

namespace opexpand::inline internal {

// Makes an elementwise member visit its elements in the order in which `leader`, a permutation, holds them. Returns
// the layout that its result then has; nullopt, with the member unchanged, if strides can't express that order.
std::optional<Layout> VisitInOrderOf(Layout leader, Member& member);

// The layout of a tensor [N, C, spatial...] that lies as [N, spatial..., C].
Layout ChannelsLastLayout(const Ints& sizes);

// By value: whether it leads, through elementwise ops alone, to a Conv or Transpose that gains if it lies channels
// last.
std::vector<bool> WantedChannelsLast(const Graph& graph);

}  // namespace opexpand::inline internal
