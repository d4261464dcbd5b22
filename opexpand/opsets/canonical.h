// Translates a node from the spelling of its opset into the canonical form.
#pragma once

#include "opexpand/ir/graph.h"
#include "opexpand/ops/op_versions.h"

namespace opexpand::inline internal {

// Holds ONNX's ops in their canonical form, in a snapshot of a graph that no one opset can spell.
inline constexpr std::string_view kCanonicalDomain = "opexpand.canonical";

// Whether a node that is valid in both versions of its op is sure to mean the same in them.
bool ReadsAlike(const OpVersion& older, const OpVersion& newer);

// Adds the node, which is a valid use of `version`, to the graph, with any constants and other nodes that its meaning
// now takes. Throws if there is no translation.
void AddCanonical(Node node, const OpVersion& version, const OpRegistry& ops, Graph& graph);

}  // namespace opexpand::inline internal
