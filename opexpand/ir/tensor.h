// A dense, row-major array. Copies share their data, which is immutable once shared.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "opexpand/ir/dtype.h"
#include "opexpand/ir/shape.h"

namespace opexpand {

// Whatever keeps a tensor's bytes alive: a heap block, a parsed message, a mapped file.
class Storage {
 public:
  virtual ~Storage() = default;
};

// Types narrower than a byte are packed as in ONNX, low bits first. The bytes of a string tensor mean something only
// to formats/.
class Tensor {
 public:
  // No tensor: converts to false.
  Tensor() = default;
  // A view of bytes that `storage` owns. Throws if their count does not match the shape.
  Tensor(DType dtype, Ints sizes, std::shared_ptr<const Storage> storage, std::span<const std::byte> bytes);

  // Uninitialised, and aligned to a cache line. Fill it through mutable_data() before sharing it.
  static Tensor Allocate(DType dtype, Ints sizes);
  // Values are converted to `dtype`. A single value fills the whole shape.
  static Tensor FromDoubles(DType dtype, Ints sizes, const std::vector<double>& values);
  static Tensor FromInts(DType dtype, Ints sizes, const Ints& values);
  // An int64 vector.
  static Tensor FromInts(const Ints& values) { return FromInts(DType::kInt64, {std::ssize(values)}, values); }

  explicit operator bool() const { return dtype_ != DType::kUnknown; }
  DType dtype() const { return dtype_; }
  const Ints& sizes() const { return sizes_; }
  int64_t rank() const { return std::ssize(sizes_); }
  int64_t element_count() const { return ElementCount(sizes_); }
  std::span<const std::byte> bytes() const { return bytes_; }
  const std::shared_ptr<const Storage>& storage() const { return storage_; }

  template <class T = void>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes_.data());
  }
  template <class T = void>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }

  // Elements of any compute type, converted. Indices are flat.
  double DoubleAt(int64_t index) const;
  int64_t IntAt(int64_t index) const;
  std::vector<double> ToDoubles() const;
  Ints ToInts() const;

  // The same bytes, under other sizes.
  Tensor Reshaped(Ints sizes) const { return {dtype_, std::move(sizes), storage_, bytes_}; }

  // Same type, sizes and bytes.
  friend bool operator==(const Tensor& a, const Tensor& b);

 private:
  DType dtype_ = DType::kUnknown;
  Ints sizes_;
  std::shared_ptr<const Storage> storage_;
  std::span<const std::byte> bytes_;
};

// How many bytes hold a tensor of this type and shape.
int64_t ByteCount(DType dtype, std::span<const int64_t> sizes);

// "float32[2,3] {1, 2, 3, 4, 5, 6}", cut short after a few elements.
std::string ToString(const Tensor& tensor);

}  // namespace opexpand
