// Draws a graph into a file.
#pragma once

#include <string>

#include "opexpand/formats/graphviz.h"

namespace opexpand::inline internal {

// The name's ending picks the format: .dot, or .svg, .png or .pdf, for which Graphviz's `dot` must be on the PATH.
void WritePicture(const Graph& graph, const DrawingOptions& options, const std::string& path);

}  // namespace opexpand::inline internal
