// Builds a ModelProto from the IR. Private to formats/.
#pragma once

#include <vector>

#include "opexpand/formats/model_encoder.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

enum class WriteFor {
  kRuntime,
  kSnapshot,  // A node that the opset can't spell stays in its canonical form, in kCanonicalDomain.
  kDisplay,   // A node that the opset can't spell stays in its canonical form, and dims show their bounds.
};

// With an encoder, most of the main graph's nodes and types go there instead.
std::vector<PendingTensor> ModelToProto(const Model& model, WriteFor purpose, onnx::ModelProto& proto,
                                        ModelEncoder* encoder = nullptr);

}  // namespace opexpand::inline internal
