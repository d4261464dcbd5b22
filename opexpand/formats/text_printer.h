// Prints a model in ONNX's textual syntax. Private to formats/.
#pragma once

#include <string>

#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// Unlike ONNX's own printer, this keeps every bit of every element type, so that the text reads back. The syntax has
// no place for the doc strings and metadata of nodes and values. `brief` is for people: it leaves out the elements of
// large tensors, and gives types beside the nodes.
std::string PrintText(const onnx::ModelProto& model, bool brief);

}  // namespace opexpand::inline internal
