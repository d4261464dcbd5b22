// The little lowering that surgery needs, before any target is known.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// Inferred, and with its constants folded, so that axes and sizes are known wherever they can be.
Graph Folded(const Graph& graph, const Context& context);

// A model that can be written: only the nodes that its opset can't spell are expanded. The opset rises if it must.
Model Writable(Model model, const Context& context);

}  // namespace opexpand::inline internal
