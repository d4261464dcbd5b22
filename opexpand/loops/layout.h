// The arithmetic of row-major layouts and of elements that kernels share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "opexpand/ir/dispatch.h"
#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

inline constexpr int64_t kCacheLine = 64;

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return DivideUp(a, multiple) * multiple; }

// Where the element with this row-major position among `sizes` lies under `strides`, which may have more axes.
inline int64_t OffsetOf(int64_t position, std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = sizes.size(); axis-- > 0 && position != 0;) {
    offset += position % sizes[axis] * strides[axis];
    position /= sizes[axis];
  }
  return offset;
}

// A tensor seen as [outer, size, inner] around one of its axes.
struct AroundAxis {
  AroundAxis(std::span<const int64_t> sizes, int64_t axis)
      : outer(ElementCount(sizes.first(axis))), size(sizes[axis]), inner(ElementCount(sizes.subspan(axis + 1))) {}

  int64_t outer;
  int64_t size;
  int64_t inner;
};

inline const std::byte* Advance(const void* data, int64_t bytes) { return static_cast<const std::byte*>(data) + bytes; }
inline std::byte* Advance(void* data, int64_t bytes) { return static_cast<std::byte*>(data) + bytes; }

// Deals out the parts of a kernel's scratch memory, each aligned to a cache line.
class ScratchPlan {
 public:
  // Returns the part's offset.
  int64_t Reserve(int64_t part_bytes) {
    const int64_t offset = bytes_;
    bytes_ += RoundUp(part_bytes, kCacheLine);
    return offset;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Like Dispatch, with the unsigned integer of this many bytes: one instance moves all the dtypes of a width.
template <class Visit>
decltype(auto) DispatchWidth(size_t width, const Visit& visit) {
  switch (width) {
    case 1: return visit.template operator()<uint8_t>();
    case 2: return visit.template operator()<uint16_t>();
    case 4: return visit.template operator()<uint32_t>();
    case 8: return visit.template operator()<uint64_t>();
    default: ThrowUnsupported("no kernel moves elements of {} bytes", width);
  }
}

// The type in which kernels compute on this one.
constexpr DType ComputeType(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

// The type in which sums and products of T are formed. Integers are unsigned, so that overflow wraps around.
template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>,
                                       std::conditional_t<kIsHalf<T>, float, T>>;

template <class T>
bool IsNan(T value) {
  return !(value <= value);  // NOLINT(misc-redundant-expression): unlike std::isnan, this takes any element type.
}

// The order of the kernels that pick elements: as usual, with NaN above all numbers.
template <class T>
bool IsAbove(T a, T b) {
  return !(a <= b) && !IsNan(b);
}

}  // namespace opexpand::inline internal
