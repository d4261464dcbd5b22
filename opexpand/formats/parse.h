// Turns a binary or text file into a ModelProto, or says what it is instead. Private to formats/.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

bool IsTextFile(const std::string& path);
// Without a byte-order mark, and with LF for lines that end in CR alone.
std::string PlainText(std::string_view file);

// Errors don't name the file; the caller does.
void RefuseLfsPointer(std::string_view bytes);
void ParseModelFile(const std::string& path, onnx::ModelProto& model);
// Also takes a text file of functions that has no graph.
void ParseFunctionsFile(const std::string& path, onnx::ModelProto& model);
void ParseBytes(std::string_view bytes, onnx::ModelProto& model);
void ParseText(std::string_view text, onnx::ModelProto& model);

}  // namespace opexpand::inline internal
