// Every version of every op that ONNX defines, as signatures.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "opexpand/ir/signature.h"

namespace onnx {
class OpSchema;
}

namespace opexpand::inline internal {

// What one input or output takes.
struct AllowedTypes {
  DTypeSet tensors;
  bool sequences = false;
  bool optionals = false;
  int tied_to = -1;  // The first input of the same group, if any.
};

struct OpVersion {
  int since;  // The first opset that has it.
  bool deprecated;
  std::shared_ptr<const OpSignature> signature;
  std::vector<AllowedTypes> inputs;
  std::vector<AllowedTypes> outputs;
  const onnx::OpSchema* schema;
};

struct OpHistory {
  std::vector<OpVersion> versions;  // Newest first.

  const OpVersion& newest() const { return versions.front(); }
  // Null if the op came later.
  const OpVersion* At(int opset) const;
};

// By the op's name with its domain. Null for an op that ONNX does not define.
const OpHistory* FindOpHistory(const std::string& name);

}  // namespace opexpand::inline internal
