// The operations of generated code, which are about one machine instruction each.
#pragma once

#include <cstdint>

namespace opexpand::tiles {

// Operands are a, b and c. A comparison gives all ones or all zeros.
// clang-format off
enum class VectorOp : uint8_t {
  // From the memory a, widened.
  kLoadFloat16, kLoadUInt16, kLoadInt8, kLoadUInt8,
  kMove, kSqrt, kFloor, kRound, kIntToFloat,
  kTruncate,                // To an integer; the lowest one if a is out of range.
  kToNearest,               // The same, rounded.
  kShiftLeft, kShiftRight,  // By `number`.
  kAdd, kSub, kMul, kDiv,
  kMax, kMin,  // b if either is NaN.
  kAnd, kOr, kXor,
  kAndNot,  // ~a & b
  kAddInt, kSubInt, kMulInt, kMaxInt, kMinInt,
  kEqual, kLess, kUnordered, kEqualInt, kGreaterInt,
  kMulAdd,  // a * b + c
  kSinIfLarge, kCosIfLarge,  // The C library's, of b. Where |b| <= c, which is kModerateAngle, just a.
  // The rest have no result. These put a into the memory b; an integer must fit 16 bits, and wraps around in 8.
  kStore, kStoreFloat16, kStoreUInt16, kStoreUInt8,
  // They take a into the chain's reduction `number`.
  kSum, kSumSquares, kMaximum,
  // Gives up on the vector unless |a| <= b. The careful code then does it again, and the rest of its row.
  kGuard,
};
// clang-format on

constexpr bool HasResult(VectorOp op) { return op < VectorOp::kStore; }

}  // namespace opexpand::tiles
