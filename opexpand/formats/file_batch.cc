#include "opexpand/formats/file_batch.h"

#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <set>

#include <fcntl.h>
#include <unistd.h>

#include "opexpand/formats/temporary_paths.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;

// What was at a path, to be put back if a later step fails.
class Backup {
 public:
  Backup(std::string path, bool was_empty) : path_(std::move(path)) {
    if (was_empty) return;
    if (fs::is_directory(fs::symlink_status(path_))) ThrowInvalid("can't write {}: it is a folder", path_);
    // With a second name, the path is never empty. Some file systems have no such names.
    old_.Make(path_, [&](const char* name) {
      return link(path_.c_str(), name) == 0 || (errno != EEXIST && rename(path_.c_str(), name) == 0);
    });
  }

  void Restore() const {
    if (old_.path().empty()) {
      unlink(path_.c_str());
    } else {
      rename(old_.path().c_str(), path_.c_str());
    }
  }

 private:
  std::string path_;
  TemporaryName old_;
};

// Makes its new names last. Some file systems can't, and a folder need not be readable.
void SyncFolder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

void FileBatch::Write(const std::function<void(FileBatch&)>& fill) {
  for (bool is_done = false; !is_done;) {
    FileBatch files;
    fill(files);
    is_done = files.Commit();
  }
}

void FileBatch::Add(std::unique_ptr<AtomicFile> file) {
  // A file with no name must stay open, and a process may have only so many.
  constexpr size_t kMostNameless = 64;
  if (steps_.size() >= kMostNameless || file->is_stream()) file->Close();
  if (!file->is_stream()) steps_.push_back({file->path(), std::move(file)});
}

void FileBatch::Add(const std::string& path, std::string_view contents, AtomicFile::Replaces replaces) {
  auto file = std::make_unique<AtomicFile>(path, replaces);
  file->Write(contents);
  Add(std::move(file));
}

void FileBatch::Sync() {
  for (const Step& step : steps_) {
    if (step.file) step.file->Sync();
  }
}

bool FileBatch::Commit() {
  Sync();
  const TemporaryPaths temporaries;
  for (const Step& step : steps_) {
    if (step.file) step.file->Close();
  }
  std::deque<Backup> backups;
  const auto undo = [&] {
    for (; !backups.empty(); backups.pop_back()) backups.back().Restore();
  };
  std::set<fs::path> folders;
  try {
    for (const auto& [path, file] : steps_) {
      const bool may_replace = !file || file->replaces() != AtomicFile::Replaces::kNothing;
      if (may_replace && &path != &steps_.back().path)
        backups.emplace_back(path, !fs::exists(fs::symlink_status(path)));
      if (!file && unlink(path.c_str()) != 0 && errno != ENOENT) ThrowCantWrite(path);
      if (file && !file->TakeItsPlace()) {
        undo();
        return false;
      }
      if (!may_replace) backups.emplace_back(path, true);
      if (!temporaries.Contain(path)) folders.insert(fs::path(path).replace_filename("."));
    }
  } catch (...) {
    undo();
    throw;
  }
  for (const fs::path& folder : folders) SyncFolder(folder);
  return true;
}

}  // namespace opexpand::inline internal
