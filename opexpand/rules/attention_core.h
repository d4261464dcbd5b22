// Scaled dot-product attention, shared by the rules of all its variants. Tensors are [batch, heads, tokens, size].
#pragma once

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"

namespace opexpand::attention {

// An attribute that counts heads, checked.
int64_t HeadCount(const Op& op, std::string_view attribute);

// From and to [batch, tokens, heads * size].
Value SplitHeads(Value x, int64_t heads);
Value JoinHeads(Value x);
// The new keys or values after the past ones, if there are any.
Value Append(Value past, Value x);

// q kᵀ * scale, where a scale of 0 means 1/sqrt(size). A key head serves a run of query heads.
Value Scores(Value q, Value k, double scale);
// cap * tanh(scores / cap), if the cap is positive.
Value SoftCap(Value scores, double cap);
// The values' weighted sum for each query.
Value Mix(Value weights, Value v);

// Biases are added to the scores. They are built on their own shapes, which are smaller.
Value Bias(Value visible, Value scores, double hidden = -kInfinity);
// Hides from query i the keys after key i + offset.
Value CausalBias(Value scores, Operand offset);
// 0, 1, ... for each key.
Value KeyPositions(Value scores);

}  // namespace opexpand::attention
