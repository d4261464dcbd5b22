// Storage whose bytes a file holds too, so that they need not stay in memory.
#pragma once

#include <span>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

class FileStorage : public Storage {
 public:
  // Gives back the memory behind a part of the bytes, which is read from the file again if it is needed.
  virtual void Release(std::span<const std::byte> part) const = 0;
  // Whether it is lent only to compile the model. Then its elements may not be aligned.
  virtual bool IsLent() const { return false; }
};

inline bool IsInFile(const Tensor& tensor) {
  return dynamic_cast<const FileStorage*>(tensor.storage().get()) != nullptr;
}

inline bool IsLent(const Tensor& tensor) {
  const auto* file = dynamic_cast<const FileStorage*>(tensor.storage().get());
  return file != nullptr && file->IsLent();
}

// For a tensor that has been copied, and may never be read again. It stays valid.
inline void ReleaseIfInFile(const Tensor& tensor) {
  const auto* file = dynamic_cast<const FileStorage*>(tensor.storage().get());
  if (file != nullptr && !tensor.bytes().empty()) file->Release(tensor.bytes());
}

// The tensor, or a copy if it is in a file, which may be written again.
Tensor Kept(const Tensor& tensor);

}  // namespace opexpand::inline internal
