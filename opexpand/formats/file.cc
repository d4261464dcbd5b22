#include "opexpand/formats/file.h"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opexpand/ir/error.h"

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

AtomicFile::AtomicFile(const std::string& path, Replaces replaces) : path_(path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) Fail();
    return;
  }
  if (exists && replaces == Replaces::kTarget && fs::is_symlink(path)) path_ = fs::canonical(path);
  descriptor_ = OpenNameless(fs::path(path_).replace_filename("."));
  is_nameless_ = descriptor_ >= 0;
  if (!is_nameless_) {
    TakeTemporaryName([this](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode);
      return descriptor_ >= 0;
    });
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::Reserve([[maybe_unused]] size_t bytes) const {
#ifdef __linux__
  fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
#endif
}

void AtomicFile::Write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) Fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::Write(const MappedFile& source, std::span<const std::byte> part) {
  Write(part.subspan(source.CopyTo(descriptor_, part)));
}

void AtomicFile::Commit() {
  // A link can't replace a file, so the name is temporary at first.
  if (is_nameless_) {
    const std::string source = PathOfDescriptor(descriptor_);
    TakeTemporaryName(
        [&](const char* name) { return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) Fail();
  if (!temporary_.empty() && rename(temporary_.c_str(), path_.c_str()) != 0) Fail();
  temporary_.clear();
}

void AtomicFile::TakeTemporaryName(const std::function<bool(const char*)>& create) {
  static std::atomic<int> count;
  while (temporary_.empty()) {
    std::string name = fs::path(path_).replace_filename(Format(".opexpand-{}-{}.partial", getpid(), count++));
    if (create(name.c_str())) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      Fail();
    }
  }
}

void AtomicFile::Fail() const {
  const int error = errno;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG || error == EIO) {
    ThrowUnsupported("can't write {}: {}", path_, std::strerror(error));
  }
  ThrowInvalid("can't write {}: {}", path_, std::strerror(error));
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
  AtomicFile file(path);
  file.Write(contents);
  file.Commit();
}

}  // namespace opexpand::inline internal
