// Builds a ModelProto from the IR. Private to formats/.
#pragma once

#include <vector>

#include "opexpand/formats/proto.h"
#include "opexpand/ir/model.h"

namespace opexpand {

// A large tensor whose message lacks its elements so far. They go into it, into a data file, or nowhere.
struct PendingTensor {
  onnx::TensorProto* proto;
  Tensor tensor;
};

enum class WriteFor {
  kRuntime,
  kDisplay,  // A node that the opset can't spell stays in its canonical form, and dims show their bounds.
};

std::vector<PendingTensor> ModelToProto(const Model& model, WriteFor purpose, onnx::ModelProto& proto);

}  // namespace opexpand
