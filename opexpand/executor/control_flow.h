// If and Loop, whose bodies are programs like the main graph.
#pragma once

#include <vector>

#include "opexpand/executor/program.h"

namespace opexpand::inline internal {

// Each reads the node's operands from the frame, and gives a tensor for each of its outputs.
std::vector<Tensor> RunIf(const Node& node, const Program& then_branch, const Program& else_branch, const Frame& frame,
                          Workspace& workspace);
std::vector<Tensor> RunLoop(const Node& node, const Program& body, const Frame& frame, Workspace& workspace,
                            const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
