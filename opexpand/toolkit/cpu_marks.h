// Finds the nodes that a picture marks as the CPU's.
#pragma once

#include "opexpand/backends/report.h"
#include "opexpand/formats/graphviz.h"
#include "opexpand/ir/chain.h"

namespace opexpand::inline internal {

// For the picture of the joined parts.
void MarkCpuParts(const Chain& chain, DrawingOptions& drawing);
// Asks the backend once. Throws if it rejects the model, or does not tell where its nodes run.
void MarkFallbacks(Model model, const BackendRequest& request, DrawingOptions& drawing);

}  // namespace opexpand::inline internal
