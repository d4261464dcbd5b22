// Writes a model's large tensors to a file of external data. Private to formats/.
#pragma once

#include <string>
#include <vector>

#include "opexpand/formats/file_batch.h"
#include "opexpand/formats/model_encoder.h"

namespace opexpand::inline internal {

// Puts the tensors into MODEL_PATH.data, and points their messages there. Some model may need an existing file, so none
// is replaced: one with the same bytes serves as it is, and otherwise the name gets a number. Returns its path.
std::string AddDataFile(const std::vector<PendingTensor>& tensors, const std::string& model_path, FileBatch& files);

}  // namespace opexpand::inline internal
