#include "opexpand/formats/file.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opexpand/formats/file_batch.h"
#include "opexpand/formats/temporary_paths.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

// An open file, as a path that can be linked to.
std::string PathOfDescriptor(int descriptor) { return Format("/proc/self/fd/{}", descriptor); }

// Negative if the system can't make such a file there, or could not name it later.
int OpenNameless([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
  if (descriptor < 0 || access(PathOfDescriptor(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
#endif
  return -1;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) : path_(path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) ThrowInvalid("can't be read: {}", std::strerror(errno));
  if (!S_ISREG(status.st_mode)) ThrowInvalid("is {}", S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  identity_ = {status.st_dev, status.st_ino};
  modified_ = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  if (status.st_size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) ThrowInvalid("can't be read: {}", std::strerror(errno));
  const void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (address == MAP_FAILED) ThrowUnsupported("can't be mapped into memory: {}", std::strerror(error));
  bytes_ = {static_cast<const std::byte*>(address), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

bool MappedFile::IsAt(const std::string& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && identity_.first == status.st_dev && identity_.second == status.st_ino;
}

void MappedFile::RequireUnchanged() const {
  struct stat status{};
  if (IsAt(path_) && stat(path_.c_str(), &status) == 0 &&
      modified_ != std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec)) {
    ThrowInvalid("{} has changed since the model was loaded", path_);
  }
}

size_t MappedFile::CopyTo([[maybe_unused]] int descriptor, [[maybe_unused]] std::span<const std::byte> part) const {
  ssize_t copied = 0;
#ifdef __linux__
  const int source = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (source < 0) return 0;
  struct stat status{};
  if (fstat(source, &status) == 0 && identity_.first == status.st_dev && identity_.second == status.st_ino) {
    off64_t offset = part.data() - bytes_.data();
    copied = copy_file_range(source, &offset, descriptor, nullptr, part.size(), 0);
  }
  close(source);
#endif
  return copied > 0 ? copied : 0;
}

void MappedFile::Release(std::span<const std::byte> part) const {
  const size_t into_page = (part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

TemporaryName::~TemporaryName() {
  if (!path_.empty()) TemporaryPaths().Remove(path_);
}

void TemporaryName::Make(const std::string& beside, const std::function<bool(const char*)>& create) {
  static std::atomic<int> count;
  TemporaryPaths temporaries;
  while (path_.empty()) {
    std::string name = fs::path(beside).replace_filename(Format(".opexpand-{}-{}.partial", getpid(), count++));
    if (create(name.c_str())) {
      path_ = std::move(name);
    } else if (errno != EEXIST) {
      ThrowCantWrite(beside);
    }
  }
  temporaries.Add(path_);
}

AtomicFile::AtomicFile(const std::string& path, Replaces replaces) : path_(path), replaces_(replaces) {
  struct stat old{};
  const bool exists = replaces != Replaces::kNothing && stat(path.c_str(), &old) == 0;
  is_stream_ = exists && !S_ISREG(old.st_mode);
  if (is_stream_) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) ThrowCantWrite(path_);
    return;
  }
  if (exists && replaces == Replaces::kTarget && fs::is_symlink(path)) path_ = fs::canonical(path);
  descriptor_ = OpenNameless(fs::path(path_).replace_filename("."));
  if (descriptor_ < 0) {
    temporary_.Make(path_, [this](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode);
      return descriptor_ >= 0;
    });
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void AtomicFile::Reserve([[maybe_unused]] size_t bytes) const {
#ifdef __linux__
  fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
#endif
}

void AtomicFile::Write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    InterruptionCheck::Poll();
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) ThrowCantWrite(path_);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::Write(const MappedFile& source, std::span<const std::byte> part) {
  InterruptionCheck::Poll();
  Write(part.subspan(source.CopyTo(descriptor_, part)));
#ifdef __linux__
  // The disk starts on this part while the next is copied, so Sync() has less to wait for.
  if (!TemporaryPaths().Contain(path_)) sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
}

void AtomicFile::Sync() {
  if (std::exchange(is_synced_, true) || is_stream_ || TemporaryPaths().Contain(path_)) return;
  if (fsync(descriptor_) != 0 && errno != EINVAL) ThrowCantWrite(path_);
}

void AtomicFile::Close() {
  if (descriptor_ < 0) return;
  Sync();
  // A link can't replace a file, so the name is temporary at first.
  if (!is_stream_ && temporary_.path().empty()) {
    const std::string source = PathOfDescriptor(descriptor_);
    temporary_.Make(path_, [&](const char* name) {
      return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) ThrowCantWrite(path_);
}

bool AtomicFile::TakeItsPlace() {
  const char* const from = temporary_.path().c_str();
  if (replaces_ != Replaces::kNothing) {
    if (rename(from, path_.c_str()) != 0) ThrowCantWrite(path_);
    return true;
  }
  // NFS lacks the first way, and FAT the second.
  if (renameat2(AT_FDCWD, from, AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0 || link(from, path_.c_str()) == 0)
    return true;
  if (errno != EEXIST) ThrowCantWrite(path_);
  return false;
}

void ThrowCantWrite(const std::string& path) {
  const int error = errno;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG || error == EIO) {
    ThrowUnsupported("can't write {}: {}", path, std::strerror(error));
  }
  ThrowInvalid("can't write {}: {}", path, std::strerror(error));
}

bool HasExtension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         strncasecmp(&path[path.size() - extension.size()], extension.data(), extension.size()) == 0;
}

void MakeFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) ThrowInvalid("{}: {}", path, error.message());
}

void WriteWholeFile(const std::string& path, std::string_view contents) {
  FileBatch::Write([&](FileBatch& files) { files.Add(path, contents); });
}

}  // namespace opexpand::inline internal
