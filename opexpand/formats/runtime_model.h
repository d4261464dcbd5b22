// Hands a model file to another runtime. It bypasses opexpand's reader and writer, so that what the runtime computes
// is independent of both.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ir/attribute.h"

namespace opexpand::inline internal {

struct RuntimeNeeds {
  // A model that claims more than these is stamped with them. The runtime then refuses what it does not know.
  int newest_opset;
  int newest_ir_version;
  // Values of the main graph to make outputs too. Names that no node of it gives are ignored.
  Strings exposed;
};

// Binary ONNX. External data stays where it is. Its locations are checked, and become real paths from the root folder,
// since a runtime may refuse the links of a Hugging Face cache.
std::string RuntimeBytesOfFile(const std::string& path, const RuntimeNeeds& needs);
std::string RuntimeBytesOfText(std::string_view text, const RuntimeNeeds& needs);

}  // namespace opexpand::inline internal
