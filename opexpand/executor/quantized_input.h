// Finds the bytes from which a product's left factor is dequantised.
#pragma once

#include <optional>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// (codes - zero) * scale, with one zero and one scale for all. Either may be absent.
struct ByteInput {
  ValueId codes;
  ValueId zero = kNoValue;  // Of the codes' type; or else it is the constant below.
  Tensor constant_zero;
  ValueId scale = kNoValue;
};

std::optional<ByteInput> FindByteInput(const Graph& graph, ValueId input);
// The same, for float32 with a constant zero and a constant, positive scale.
std::optional<ByteInput> BytesOnAConstantGrid(const Graph& graph, ValueId value);
// A float32 constant of one element, or else NaN.
double NumberOf(const Graph& graph, ValueId value);

// Reshape(codes * scales), where the codes are int8 and each block along their last axis has a scale.
struct BlockInput {
  const Node* reshape;
  ValueId codes;
  ValueId scales;
  int64_t block;
  bool may_broadcast;  // Along the other axes.
};

std::optional<BlockInput> FindBlockInput(const Graph& graph, ValueId input);

}  // namespace opexpand::inline internal
