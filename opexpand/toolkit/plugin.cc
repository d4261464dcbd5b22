#include "opexpand/toolkit/plugin.h"

#include <filesystem>

#include <dlfcn.h>

namespace opexpand {
namespace {

template <class Function>
Function* EntryPoint(void* library, const char* name) {
  void* const address = dlsym(library, name);
  if (address == nullptr) {
    ThrowInvalid("it has no entry point {}; define one with OPEXPAND_PLUGIN(toolkit) {{ ... }}", name);
  }
  return reinterpret_cast<Function*>(address);
}

void OpenAndRegister(const std::string& path, Toolkit& toolkit) {
  // Never closed: the registries keep its functions. An absolute path keeps the loader from searching.
  void* const library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) ThrowInvalid("can't load it into opexpand {}: {}", OPEXPAND_VERSION, dlerror());
  const std::string_view version = EntryPoint<const char*()>(library, "OpexpandPluginVersion")();
  if (version != OPEXPAND_VERSION) {
    ThrowInvalid("it was built for opexpand {}, but this is {}; rebuild it", version, OPEXPAND_VERSION);
  }
  EntryPoint<void(Toolkit&)>(library, "OpexpandRegisterPlugin")(toolkit);
}

}  // namespace

void Toolkit::LoadPlugin(const std::string& path) {
  std::optional<std::string> failure;
  loaded_files_.push_back(path);
  rules_.SetProvider(path);
  try {
    OpenAndRegister(path, *this);
  } catch (const std::exception& error) {
    failure = error.what();
  } catch (...) {
    failure = "it threw something that is not a std::exception";
  }
  rules_.SetProvider("");
  if (failure) ThrowInvalid("plugin {}: {}", path, *failure);
}

}  // namespace opexpand
