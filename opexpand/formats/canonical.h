// Translates a node from the spelling of its opset into the canonical form. Private to formats/.
#pragma once

#include "opexpand/formats/op_versions.h"
#include "opexpand/ir/graph.h"

namespace opexpand {

// Adds the node, which is a valid use of `version`, to the graph, with any constants and other nodes that its meaning
// now takes. Throws if there is no translation.
void AddCanonical(Node node, const OpVersion& version, const OpRegistry& ops, Graph& graph);

}  // namespace opexpand
