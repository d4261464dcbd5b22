// Hands a model file to another runtime. It bypasses opexpand's reader and writer, so that what the runtime computes
// is independent of both.
#pragma once

#include <string>

#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// The message of the file, without its weights: large tensors become external data that lies in the file itself. All
// locations are checked, and become real paths from the root folder, since a runtime may refuse the links of a Hugging
// Face cache.
void SkimModelFile(const std::string& path, onnx::ModelProto& model);

// The same for opexpand's own reader, with such tensors at the location kOwnFile. The file must be binary.
void SkimModelBytes(std::string_view file, onnx::ModelProto& model);

struct RuntimeLimits {
  int newest_opset;
  int newest_ir_version;
};

// A model that claims more than the runtime has is stamped with that. Throws an unsupported-model Error if a node would
// then mean something else. Returns whether any has another version now, which the runtime may refuse.
bool StampFor(const RuntimeLimits& runtime, onnx::ModelProto& model);

}  // namespace opexpand::inline internal
