// Lets a computed value lie in memory in another order than row-major, where that spares a transposition.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/executor/group.h"

namespace opexpand::inline internal {

// Makes an elementwise member visit its elements in the order in which `leader`, an operand's layout, holds them.
// Returns the layout that its result then has; nullopt, with the member unchanged, if strides can't express that order.
std::optional<Layout> VisitInOrderOf(const Layout& leader, Member& member);

// The layout of a tensor [N, C, spatial...] that lies as [N, spatial..., C].
Layout ChannelsLastLayout(const Sizes& sizes);
// As such a tensor has, and a slice of one.
bool HasChannelsInnermost(const Layout& layout, const Sizes& sizes);

// How many of the first inputs are images, for an op that could take and give them channels last; otherwise 0.
size_t ImageOperands(const Call& call);
// For such a call. Nullopt if this form of it can't.
std::optional<SizedKernel> CompileChannelsLast(const Call& call, const PreparedKernel& kernel);
// For a row reduction of an operand in this layout, if it is a sum over the positions of images that lie channels last.
std::optional<Recipe> SumOfColumns(const Call& call, const Layout& layout);

}  // namespace opexpand::inline internal
