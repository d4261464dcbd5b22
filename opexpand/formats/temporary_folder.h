// A folder for files that only another program needs to see.
#pragma once

#include <string>
#include <string_view>

namespace opexpand::inline internal {

// Made empty in the system's place for such things, and removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string File(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace opexpand::inline internal
