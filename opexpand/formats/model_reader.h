// Builds the IR from a ModelProto. Private to formats/.
#pragma once

#include <string>

#include "opexpand/formats/file.h"
#include "opexpand/ir/model.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// Takes the message apart. External data is sought beside `path`, which may be empty.
Model ModelFromProto(onnx::ModelProto& proto, const OpRegistry& ops, const std::string& path,
                     std::shared_ptr<const MappedFile> own_file = nullptr);

}  // namespace opexpand::inline internal
