// Index arithmetic and checks for the rules that slide over, sample or step through a tensor.
#pragma once

#include <initializer_list>
#include <string_view>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"

namespace opexpand {

// A string attribute, which must be one of the choices.
std::string_view Choice(const Op& op, std::string_view attribute, std::initializer_list<std::string_view> choices);
// An integer attribute, which must be positive and no more than `most`.
int64_t Positive(const Op& op, std::string_view attribute, int64_t most = INT64_MAX);
// The input, which must have this rank.
Value InputOfRank(const Op& op, size_t index, int64_t rank);
// The number of axes that follow batch and channels, which must be one or more.
int64_t SpatialRank(Value image);

// The float type that positions and weights for x are computed in.
inline DType RealType(Value x) { return x.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32; }

// 0, 1, ..., count - 1 in a float type.
inline Value Ramp(Emitter& e, Operand count, DType dtype) { return e.Cast(Iota(e, count), dtype); }
// The vector, shaped to broadcast along that axis of a tensor of that rank.
Value AlongAxis(Value vector, int64_t axis, int64_t rank);

}  // namespace opexpand
