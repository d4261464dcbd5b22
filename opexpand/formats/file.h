// Maps files for reading, and writes files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "opexpand/ir/tensor.h"

namespace opexpand {

// A read-only view of a regular file. Errors here don't name the file; the caller does.
class MappedFile : public Storage {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }
  // Brings a part of bytes() into memory at once, which is faster than page by page.
  void Prefetch(std::span<const std::byte> part) const;
  // Gives back the memory behind a part of bytes(), which is read from the file again if it is needed.
  void Release(std::span<const std::byte> part) const;

 private:
  void Advise(std::span<const std::byte> part, int advice) const;

  std::span<const std::byte> bytes_;
};

// Collects bytes under a temporary name beside `path`, which Commit() renames. Without that, nothing is left.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Write(std::span<const std::byte> bytes);
  void Write(std::string_view text) { Write(std::as_bytes(std::span(text))); }
  void Commit();

 private:
  [[noreturn]] void Fail() const;

  std::string path_;
  std::string temporary_;  // Empty for a device or pipe, which is written directly.
  int descriptor_ = -1;
};

// In either case. `extension` is in lower case, with its dot.
bool HasExtension(std::string_view path, std::string_view extension);

// Replaces the file with these contents, or throws and leaves it as it was.
void WriteWholeFile(const std::string& path, std::string_view contents);

}  // namespace opexpand
