#include "opexpand/loops/tiles/byte_rounding.h"

#include <cmath>

namespace opexpand::tiles {
namespace {

// If the step is that op of a value and a constant of these bytes, it becomes the value, and the constant is returned.
std::optional<int> SplitOffByte(const Region& region, int& index, RegionOp op, DType bytes) {
  const RegionStep& step = region.steps[index];
  if (step.op != op) return std::nullopt;
  for (const int side : {0, 1}) {
    const RegionStep& other = region.steps[step.operands[side]];
    const double number = other.op == RegionOp::kConstant ? other.ConstantValue() : NAN;
    if (number != std::floor(number) || number < LowestValue(bytes) || number > LargestValue(bytes)) continue;
    index = step.operands[1 - side];
    return static_cast<int>(number);
  }
  return std::nullopt;
}

}  // namespace

std::optional<ByteRounding> FindByteRounding(const Region& region, const RegionStep& cast) {
  int index = cast.operands[0];
  if ((cast.dtype != DType::kInt8 && cast.dtype != DType::kUInt8) || region.steps[index].dtype != DType::kFloat32) {
    return std::nullopt;
  }
  const std::optional<int> high = SplitOffByte(region, index, RegionOp::kMin, cast.dtype);
  const std::optional<int> low = SplitOffByte(region, index, RegionOp::kMax, cast.dtype);
  const int zero = SplitOffByte(region, index, RegionOp::kAdd, cast.dtype).value_or(0);
  if (!high || !low || region.steps[index].op != RegionOp::kRound) return std::nullopt;
  return ByteRounding{region.steps[index].operands[0], zero, *low, *high};
}

}  // namespace opexpand::tiles
