#include "opexpand/ir/dtype.h"

#include <array>
#include <cfloat>
#include <cmath>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"unknown", 0},        {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
    {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
    {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
    {"uint2", 2},          {"int2", 2},      {"float6e2m3", 6},   {"float6e3m2", 6},
});

}  // namespace

std::vector<DType> DTypeSet::ToVector() const {
  std::vector<DType> dtypes;
  for (size_t number = 1; number < kTraits.size(); ++number) {
    if (contains(static_cast<DType>(number))) dtypes.push_back(static_cast<DType>(number));
  }
  return dtypes;
}

int BitWidth(DType dtype) { return kTraits[static_cast<size_t>(dtype)].bits; }

double LargestValue(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBFloat16) return 0x1.FEp127;
  if (dtype == DType::kFloat32) return FLT_MAX;
  if (dtype == DType::kFloat64) return DBL_MAX;
  if (!IsInteger(dtype)) ThrowUnsupported("opexpand does not compute in {}", dtype);
  return std::floor(std::nextafter(std::ldexp(1.0, BitWidth(dtype) - (IsSigned(dtype) ? 1 : 0)), 0.0));
}

double LowestValue(DType dtype) {
  if (IsFloat(dtype)) return -LargestValue(dtype);
  return IsSigned(dtype) ? -std::ldexp(1.0, BitWidth(dtype) - 1) : 0;
}

DType DTypeFromNumber(int64_t number) {
  if (number < 0 || number >= std::ssize(kTraits)) ThrowInvalid("{} is not an ONNX element type", number);
  return static_cast<DType>(number);
}

std::optional<DType> DTypeFromName(std::string_view name) {
  for (const DType dtype : DTypeSet::All().ToVector()) {
    if (kTraits[static_cast<size_t>(dtype)].name == name) return dtype;
  }
  return std::nullopt;
}

std::string ToString(DType dtype) { return std::string(kTraits[static_cast<size_t>(dtype)].name); }
std::string ToString(DTypeSet dtypes) { return Join(dtypes.ToVector()); }

}  // namespace opexpand
