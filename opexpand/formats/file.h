// Maps files for reading, and writes files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "opexpand/ir/file_storage.h"

namespace opexpand::inline internal {

// A read-only view of a regular file. Errors here don't name the file; the caller does.
class MappedFile : public FileStorage {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }
  // Whether the path leads to this file, under any name.
  bool IsAt(const std::string& path) const;
  // Throws if the file was written to since it was mapped, which changes bytes().
  void RequireUnchanged() const;
  // Has the kernel append a part of bytes() to an open file. Returns how much it did, which may be nothing.
  size_t CopyTo(int descriptor, std::span<const std::byte> part) const;
  void Release(std::span<const std::byte> part) const override;

 private:
  // The file is opened again to be copied, since a model may have more files than a process can keep open.
  std::string path_;
  std::pair<uint64_t, uint64_t> identity_;  // Device and inode.
  std::pair<int64_t, int64_t> modified_;    // Seconds and nanoseconds.
  std::span<const std::byte> bytes_;
};

// A hidden name beside a path. What has that name at the end is removed.
class TemporaryName {
 public:
  TemporaryName() = default;
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName();

  // Tries names until `create` makes a file of one.
  void Make(const std::string& beside, const std::function<bool(const char* name)>& create);
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Collects bytes in a file with no name, which a FileBatch puts at `path`. Without that nothing is left, even by a
// killed process, unless the file system lacks such files and a temporary name has to do.
class AtomicFile {
 public:
  // What is replaced if `path` exists. The first two differ for a symbolic link.
  enum class Replaces { kTarget, kLink, kNothing };

  explicit AtomicFile(const std::string& path, Replaces replaces = Replaces::kTarget);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // A hint of how much will be written, which makes that faster.
  void Reserve(size_t bytes) const;
  void Write(std::span<const std::byte> bytes);
  void Write(std::string_view text) { Write(std::as_bytes(std::span(text))); }
  // A part of the source's bytes, file to file where the system can.
  void Write(const MappedFile& source, std::span<const std::byte> part);

  const std::string& path() const { return path_; }
  Replaces replaces() const { return replaces_; }
  // A device or a pipe, which is written directly.
  bool is_stream() const { return is_stream_; }

 private:
  friend class FileBatch;

  // Waits until the bytes are on the disk, unless they are only for a temporary folder.
  void Sync();
  // Syncs it, and leaves it under a temporary name.
  void Close();
  // After Close(). False if it may replace nothing, and the path is taken.
  bool TakeItsPlace();

  std::string path_;
  Replaces replaces_;
  bool is_stream_ = false;
  bool is_synced_ = false;
  TemporaryName temporary_;
  int descriptor_ = -1;
};

// With the cause that errno has.
[[noreturn]] void ThrowCantWrite(const std::string& path);

// In either case. `extension` is in lower case, with its dot.
bool HasExtension(std::string_view path, std::string_view extension);

// With the folders above it, unless it exists.
void MakeFolder(const std::string& path);

// Replaces the file with these contents, or throws and leaves it as it was.
void WriteWholeFile(const std::string& path, std::string_view contents);

}  // namespace opexpand::inline internal
