// Recognises nodes that need not exist.
#pragma once

#include <optional>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// The constant that inference has shown the value to be; no tensor if it has not.
Tensor KnownContents(const Abstract& abstract);

// The input that a single-output node passes on unchanged: that of a Cast to its own type, of x * 1, and the like.
std::optional<size_t> PassedInput(const Call& call);

// A Reshape, Transpose or Cast that reads the input of a like node before it instead, where the result is the same.
// The node's inputs are values of `graph`.
std::optional<Node> SkippingProducer(const Node& node, const Graph& graph);

}  // namespace opexpand::inline internal
