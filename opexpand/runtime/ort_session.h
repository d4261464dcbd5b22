// ONNX Runtime, as the independent reference and as the peer of benchmarks.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/executor/executor.h"

namespace opexpand {

struct OrtOptions {
  bool optimize = false;  // Its graph optimiser, which a reference does without.
  int threads = 1;        // 0 for its default.
  Strings op_libraries;   // Shared libraries of custom ops.
  std::string library;    // ONNX Runtime's own; DefaultOrtLibrary() if empty.
  bool frugal = false;    // Keep no memory between runs, and no second copy of the weights.
};

// The ONNX Runtime that is installed with opexpand, unless another has been set. It is loaded only when needed.
std::string DefaultOrtLibrary();
void SetDefaultOrtLibrary(const std::string& path);

// What ONNX Runtime refuses is thrown with its message: as an unsupported-model Error where it lacks an op or a kernel,
// and otherwise as an invalid-input one.
class OrtSession {
 public:
  // The model may be ONNX text, and may claim a newer opset than ONNX Runtime has, if it uses nothing of it.
  static OrtSession FromFile(const std::string& path, const OrtOptions& options = {});
  static OrtSession FromText(std::string_view text, const OrtOptions& options = {});
  // Binary ONNX, whose external data has paths from the root folder.
  static OrtSession FromBytes(std::string_view bytes, const OrtOptions& options = {});

  OrtSession(OrtSession&& other) noexcept;
  OrtSession& operator=(OrtSession&& other) noexcept;
  ~OrtSession();

  // That of the default library: "1.32.0".
  static std::string Version();

  const Strings& output_names() const;
  // One tensor for each of output_names(); no tensor for an output that is a string, a sequence or the like.
  std::vector<Tensor> Run(const Feeds& inputs) const;
  // A function that runs the model on these inputs, into these outputs. It borrows them, and the session.
  std::function<void()> Bind(const Feeds& inputs, std::span<Tensor> outputs) const;

 private:
  struct Impl;
  explicit OrtSession(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace opexpand
