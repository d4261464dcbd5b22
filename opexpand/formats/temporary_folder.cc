#include "opexpand/formats/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "opexpand-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) ThrowUnsupported("{}: {}", path_, std::strerror(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace opexpand::inline internal
