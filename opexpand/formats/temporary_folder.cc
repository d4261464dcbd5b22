#include "opexpand/formats/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "opexpand/formats/temporary_paths.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "opexpand-XXXXXX") {
  TemporaryPaths temporaries;
  if (mkdtemp(path_.data()) == nullptr) ThrowUnsupported("{}: {}", path_, std::strerror(errno));
  temporaries.Add(path_);
}

TemporaryFolder::~TemporaryFolder() { TemporaryPaths().Remove(path_); }

}  // namespace opexpand::inline internal
