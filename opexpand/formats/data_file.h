// Writes a model's large tensors to a file of external data. Private to formats/.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "opexpand/formats/model_encoder.h"

namespace opexpand::inline internal {

// Puts the tensors into MODEL_PATH.data, and points their messages there. Some model may need an existing file, so none
// is replaced: one with the same bytes serves as it is, and otherwise the name gets a number. Returns the new file,
// for the caller to commit, or null if an existing one serves.
std::unique_ptr<AtomicFile> WriteDataFile(const std::vector<PendingTensor>& tensors, const std::string& model_path);

}  // namespace opexpand::inline internal
