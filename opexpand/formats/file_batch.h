// Writes files that belong together, so that a failure leaves all of them as they were.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "opexpand/formats/file.h"

namespace opexpand::inline internal {

// Its steps take effect in the order in which they were added.
class FileBatch {
 public:
  // Commits what `fill` adds. That is called again if another process has taken a name that a file must not replace.
  static void Write(const std::function<void(FileBatch& files)>& fill);

  // The file must be complete.
  void Add(std::unique_ptr<AtomicFile> file);
  void Add(const std::string& path, std::string_view contents,
           AtomicFile::Replaces replaces = AtomicFile::Replaces::kTarget);
  // If it exists.
  void Remove(const std::string& path) { steps_.emplace_back(path); }
  // After this, only the names can fail to change.
  void Sync();

 private:
  struct Step {
    std::string path;
    std::unique_ptr<AtomicFile> file;  // Null to remove the path.
  };

  bool Commit();

  std::vector<Step> steps_;
};

}  // namespace opexpand::inline internal
