// Element types, and sets of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opexpand {

// Numbered as in ONNX. opexpand computes in the types of kComputeTypes, and passes the others through untouched.
enum class DType : uint8_t {
  kUnknown = 0,
  kFloat32,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kInt32,
  kInt64,
  kString,
  kBool,
  kFloat16,
  kFloat64,
  kUInt32,
  kUInt64,
  kComplex64,
  kComplex128,
  kBFloat16,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kUInt4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUInt2,
  kInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= uint64_t{1} << static_cast<int>(dtype);
  }
  static constexpr DTypeSet All() { return DTypeSet(~uint64_t{0}); }

  constexpr bool contains(DType dtype) const { return ((bits_ >> static_cast<int>(dtype)) & 1) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr DTypeSet operator|(DTypeSet other) const { return DTypeSet(bits_ | other.bits_); }
  constexpr DTypeSet operator&(DTypeSet other) const { return DTypeSet(bits_ & other.bits_); }
  constexpr DTypeSet operator-(DTypeSet other) const { return DTypeSet(bits_ & ~other.bits_); }
  constexpr bool operator==(const DTypeSet&) const = default;
  std::vector<DType> ToVector() const;

 private:
  constexpr explicit DTypeSet(uint64_t bits) : bits_(bits) {}
  uint64_t bits_ = 0;
};

inline constexpr DTypeSet kHalfTypes = {DType::kFloat16, DType::kBFloat16};
inline constexpr DTypeSet kFloatTypes = kHalfTypes | DTypeSet{DType::kFloat32, DType::kFloat64};
inline constexpr DTypeSet kSignedTypes = {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64};
inline constexpr DTypeSet kUnsignedTypes = {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};
inline constexpr DTypeSet kIntegerTypes = kSignedTypes | kUnsignedTypes;
inline constexpr DTypeSet kNumericTypes = kFloatTypes | kIntegerTypes;
inline constexpr DTypeSet kComputeTypes = kNumericTypes | DTypeSet{DType::kBool};
inline constexpr DTypeSet kIndexTypes = {DType::kInt32, DType::kInt64};

constexpr bool IsHalf(DType dtype) { return kHalfTypes.contains(dtype); }
constexpr bool IsFloat(DType dtype) { return kFloatTypes.contains(dtype); }
constexpr bool IsSigned(DType dtype) { return kSignedTypes.contains(dtype); }
constexpr bool IsUnsigned(DType dtype) { return kUnsignedTypes.contains(dtype); }
constexpr bool IsInteger(DType dtype) { return kIntegerTypes.contains(dtype); }
constexpr bool IsCompute(DType dtype) { return kComputeTypes.contains(dtype); }

// From a type to the one that takes its place.
using TypeMap = std::map<DType, DType>;

// 8 for bool; 0 for strings and the unknown type.
int BitWidth(DType dtype);
inline size_t ByteWidth(DType dtype) { return BitWidth(dtype) / 8; }

// The finite range of a compute type. The largest 64-bit integers round down to a double that the type holds.
double LowestValue(DType dtype);
double LargestValue(DType dtype);

// Throws if ONNX has no element type of this number.
DType DTypeFromNumber(int64_t number);
// Reads what ToString writes: "float32", "uint8", "bool".
std::optional<DType> DTypeFromName(std::string_view name);
std::string ToString(DType dtype);
std::string ToString(DTypeSet dtypes);

}  // namespace opexpand
