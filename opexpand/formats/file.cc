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

namespace opexpand {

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

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) Fail();
    return;
  }
  // A symbolic link stays, and its target is replaced.
  if (exists) path_ = std::filesystem::canonical(path);
  static std::atomic<int> count;
  do {
    temporary_ = std::filesystem::path(path_).replace_filename(Format(".opexpand-{}-{}.partial", getpid(), count++));
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) Fail();
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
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
  if (close(std::exchange(descriptor_, -1)) != 0) Fail();
  if (!temporary_.empty() && rename(temporary_.c_str(), path_.c_str()) != 0) Fail();
  temporary_.clear();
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

void WriteWholeFile(const std::string& path, std::string_view contents) {
  AtomicFile file(path);
  file.Write(contents);
  file.Commit();
}

}  // namespace opexpand
