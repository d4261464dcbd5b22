// Reads the attributes and inputs of a rule's node, and refuses those that make no sense.
#pragma once

#include <initializer_list>
#include <string_view>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// A string attribute, which must be one of the choices.
std::string_view Choice(const Op& op, std::string_view attribute, std::initializer_list<std::string_view> choices);
// An integer attribute, which must be positive and no more than `most`.
int64_t Positive(const Op& op, std::string_view attribute, int64_t most = INT64_MAX);
// The input, which must have this rank.
Value InputOfRank(const Op& op, size_t index, int64_t rank);
// The number of axes that follow batch and channels, which must be one or more.
int64_t SpatialRank(Value image);
// The integers, none of which may be known to be below `least`.
Value AtLeast(Value integers, int64_t least, std::string_view what);

// Models also give a scalar as a vector of one element.
Value AsScalar(Value x, DType dtype = DType::kInt64);
// a + b, where an absent one is 0.
Value Plus(Value a, Value b);

}  // namespace opexpand::inline internal
