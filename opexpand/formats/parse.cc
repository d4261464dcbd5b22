#include "opexpand/formats/parse.h"

#include <algorithm>
#include <stdexcept>

#include <onnx/defs/parser.h>

#include "opexpand/formats/file.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// ONNX's parser recurses on brackets.
void CheckNesting(std::string_view text) {
  constexpr int kDeepest = 100;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (text[at] == '(' || text[at] == '{' || text[at] == '<') {
      if (++depth > kDeepest) ThrowInvalid("brackets nest deeper than the limit of {}", kDeepest);
    } else if (text[at] == ')' || text[at] == '}' || (text[at] == '>' && (at == 0 || text[at - 1] != '='))) {
      depth = std::max(depth - 1, 0);
    }
  }
}

std::string Source(std::string_view file) {
  std::string text = PlainText(file);
  if (text.find('\0') != std::string_view::npos) ThrowInvalid("is not ONNX text in UTF-8: it has a zero byte");
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) ThrowInvalid("is empty");
  CheckNesting(text);
  return text;
}

template <class Message>
void Parse(onnx::OnnxParser& parser, Message& message) {
  try {
    const onnx::Common::Status status = parser.Parse(message);
    if (status.IsOK()) return;
    // The message quotes the whole line, and ends with the cause.
    const std::string& report = status.ErrorMessage();
    ThrowInvalid("is not ONNX text {}: {}", parser.GetCurrentPos(), report.substr(report.rfind('\n') + 1, 200));
  } catch (const std::logic_error&) {
    ThrowInvalid("is not ONNX text {}: a number is malformed or out of range", parser.GetCurrentPos());
  } catch (const std::runtime_error& error) {
    ThrowInvalid("is not ONNX text {}: {}", parser.GetCurrentPos(), error.what());
  }
}

// The files that are most often mistaken for a model.
void RefuseLookalikes(std::string_view bytes) {
  if (bytes.empty()) ThrowInvalid("is empty");
  RefuseLfsPointer(bytes);
  const bool is_pickle = bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  if (is_pickle || bytes.starts_with("PK\x03\x04")) {
    ThrowInvalid("is a ZIP archive or a pickle, such as a PyTorch checkpoint; export the model to ONNX first");
  }
  if (bytes.starts_with("GGUF")) ThrowInvalid("is a GGUF file, not an ONNX model");
}

[[noreturn]] void RefuseBinary(std::string_view bytes) {
  if (bytes.size() > kLargestMessage) {
    ThrowInvalid("is not an ONNX model, which holds at most 2 GiB beside its external data");
  }
  if (bytes.substr(0, 4096).find("ir_version:") != std::string_view::npos) {
    ThrowInvalid("looks like ONNX text, whose name must end in .onnxtxt");
  }
  // The size of its JSON header, in 8 bytes, comes first.
  if (bytes.size() > 8 && bytes.substr(7).starts_with(std::string_view("\0{\"", 3))) {
    ThrowInvalid("is a safetensors file, which has weights but no graph; export the model to ONNX first");
  }
  if (bytes.starts_with("<!") || bytes.starts_with("<html")) ThrowInvalid("is a web page, not the model that it shows");
  ThrowInvalid("is not an ONNX model, or is cut short or damaged");
}

}  // namespace

bool IsTextFile(const std::string& path) { return HasExtension(path, ".onnxtxt"); }

std::string PlainText(std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text(file.substr(file.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

void RefuseLfsPointer(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    ThrowInvalid("is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
}

void ParseModelFile(const std::string& path, onnx::ModelProto& model) {
  const MappedFile file(path);
  if (!IsTextFile(path)) return ParseBytes(file.text(), model);
  RefuseLookalikes(file.text());
  ParseText(file.text(), model);
}

void ParseBytes(std::string_view bytes, onnx::ModelProto& model) {
  RefuseLookalikes(bytes);
  if (!ParseBinary(bytes, model)) RefuseBinary(bytes);
}

void ParseFunctionsFile(const std::string& path, onnx::ModelProto& model) {
  if (!IsTextFile(path)) return ParseModelFile(path, model);
  const MappedFile file(path);
  RefuseLookalikes(file.text());
  const std::string source = Source(file.text());
  // A function's header has no ir_version.
  onnx::OnnxParser header(source);
  if (header.Matches('<')) {
    for (; header.NextChar() != '>' && !header.EndOfInput(); header.Matches(static_cast<char>(header.NextChar()))) {
      if (header.ParseOptionalIdentifier() == "ir_version") return ParseText(source, model);
    }
  }
  onnx::OnnxParser parser(source);
  while (!parser.EndOfInput()) Parse(parser, *model.add_functions());
}

void ParseText(std::string_view text, onnx::ModelProto& model) {
  const std::string source = Source(text);
  onnx::OnnxParser parser(source);
  Parse(parser, model);
}

}  // namespace opexpand::inline internal
