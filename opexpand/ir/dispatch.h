// From a DType known at run time to the C++ type of its elements.
#pragma once

#include <type_traits>

#include "opexpand/ir/dtype.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/half.h"

namespace opexpand {

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Returns visit.operator()<T>(), as in Dispatch(dtype, [&]<class T>() { ... }). Throws unless IsCompute(dtype).
template <class Visit>
decltype(auto) Dispatch(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kBool: return visit.template operator()<bool>();
    case DType::kInt8: return visit.template operator()<int8_t>();
    case DType::kInt16: return visit.template operator()<int16_t>();
    case DType::kInt32: return visit.template operator()<int32_t>();
    case DType::kInt64: return visit.template operator()<int64_t>();
    case DType::kUInt8: return visit.template operator()<uint8_t>();
    case DType::kUInt16: return visit.template operator()<uint16_t>();
    case DType::kUInt32: return visit.template operator()<uint32_t>();
    case DType::kUInt64: return visit.template operator()<uint64_t>();
    case DType::kFloat16: return visit.template operator()<Float16>();
    case DType::kBFloat16: return visit.template operator()<BFloat16>();
    case DType::kFloat32: return visit.template operator()<float>();
    case DType::kFloat64: return visit.template operator()<double>();
    default: ThrowUnsupported("opexpand does not compute in {}", dtype);
  }
}

}  // namespace opexpand
