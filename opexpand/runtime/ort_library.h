// A copy of ONNX Runtime, loaded at run time through its C API.
#pragma once

#include <memory>
#include <string>

#include <core/session/onnxruntime_c_api.h>

#include "opexpand/formats/runtime_model.h"

namespace opexpand::inline internal {

template <class T>
using OrtOwner = std::unique_ptr<T, void (*)(T*)>;

class OrtLibrary {
 public:
  // Loads each once, and never unloads it. With no path, it is DefaultOrtLibrary().
  static const OrtLibrary& Load(const std::string& path);

  const OrtApi& api() const { return *api_; }
  OrtEnv* environment() const { return environment_; }
  const std::string& version() const { return version_; }
  const RuntimeLimits& limits() const { return limits_; }

  // Throws a failure: as an unsupported-model Error where it lacks an op or a kernel, and otherwise as invalid input.
  void Check(OrtStatus* status) const;

 private:
  explicit OrtLibrary(const std::string& path);
  bool Takes(int opset, int ir_version) const;

  const OrtApi* api_ = nullptr;
  OrtEnv* environment_ = nullptr;
  std::shared_ptr<OrtAllocator> allocator_;
  std::string version_;
  RuntimeLimits limits_{};
};

// The folder of opexpand's library, which also has ONNX Runtime and the program that runs it.
std::string LibraryFolder();

}  // namespace opexpand::inline internal
