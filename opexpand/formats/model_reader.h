// Builds the IR from a ModelProto. Private to formats/.
#pragma once

#include <string>

#include "opexpand/formats/proto.h"
#include "opexpand/ir/model.h"

namespace opexpand {

// Takes the message apart. External data is sought beside `path`, which may be empty.
Model ModelFromProto(onnx::ModelProto& proto, const OpRegistry& ops, const std::string& path);

}  // namespace opexpand
