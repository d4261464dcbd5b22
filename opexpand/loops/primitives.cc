#include "opexpand/loops/primitives.h"

namespace opexpand::inline internal {
namespace {

using enum tiles::VectorOp;
using enum Primitive::Flag;

constexpr DTypeSet kWithSign = kFloatTypes | kSignedTypes;
constexpr DTypeSet kF32 = {DType::kFloat32};
constexpr DTypeSet kI32 = {DType::kInt32};
constexpr DTypeSet kBool = {DType::kBool};
constexpr DTypeSet kNumbers = kF32 | kI32;
constexpr DTypeSet kAll = kNumbers | kBool;

#define OPEXPAND_ROW(name, ...) {RegionOp::name, __VA_ARGS__},
constexpr Primitive kRows[] = {
    {RegionOp::kInput, "an input"}, {RegionOp::kConstant, "a constant"}, OPEXPAND_PRIMITIVES(OPEXPAND_ROW)};
#undef OPEXPAND_ROW

}  // namespace

std::span<const Primitive> Primitives() { return std::span(kRows).subspan(2); }

const Primitive& PrimitiveOf(RegionOp op) { return kRows[static_cast<size_t>(op)]; }

}  // namespace opexpand::inline internal
