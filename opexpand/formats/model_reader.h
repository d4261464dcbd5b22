// Builds the IR from a ModelProto. Private to formats/.
#pragma once

#include <string>

#include "opexpand/ir/model.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// Takes the message apart. External data is sought beside `path`, which may be empty.
Model ModelFromProto(onnx::ModelProto& proto, const OpRegistry& ops, const std::string& path);

}  // namespace opexpand::inline internal
