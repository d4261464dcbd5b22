// A chain: steps on 32-bit lanes that hand a block of vectors from one to the next in registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace opexpand::tiles {

// Lanes hold a float32, an int32, or a bool as all ones or all zeros. Below, v is the block in the registers, and a
// and b are operands in memory. An op that is a multiple of 4 leaves room for kSplatA and kSplatB.
// clang-format off
enum class LaneOp : uint8_t {
  kEnd,
  // v = a, widened.
  kLoadFloat16, kLoadBFloat16, kLoadBool, kLoadInt8, kLoadUInt8,
  // a = v, narrowed. kStream bypasses the caches.
  kStore, kStream, kStoreFloat16, kStoreBFloat16, kStoreBool, kStoreByte,
  // v = f(v).
  kSquare, kFloor, kSqrt, kExp, kErf, kTanh, kIntToFloat, kFloatToInt,
  // a = the sum, sum of squares or maximum of a and v.
  kSum, kSumSquares, kMaximum,
  // Fetches a into the cache.
  kPrefetch,
  // v = a.
  kLoad = 24,
  // v = f(v, a); the two "From" and "Into" ops are a - v and a / v.
  kAdd = 28, kSub = 32, kSubFrom = 36, kMul = 40, kDiv = 44, kDivInto = 48, kMax = 52, kMin = 56,
  kEqual = 60, kLess = 64, kGreater = 68, kAnd = 72, kOr = 76, kXor = 80,
  kAddInt = 84, kSubInt = 88, kSubFromInt = 92, kMulInt = 96, kMaxInt = 100, kMinInt = 104,
  kEqualInt = 108, kLessInt = 112, kGreaterInt = 116,
  // v * a + b, v + a * b, and v ? a : b.
  kMulAdd = 120, kAddMul = 124, kSelect = 128,
};
// clang-format on

// Added to an op whose operand is one element for a whole row.
inline constexpr int kSplatA = 1;
inline constexpr int kSplatB = 2;

// The bytes of the largest block on any target.
inline constexpr size_t kBlockBytes = 512;

// Element (row, column) is at places[place] + row * row_bytes + (column & column_mask) * its width.
struct Operand {
  int32_t place = 0;
  int32_t column_mask = 0;
  int64_t row_bytes = 0;

  std::byte* Row(std::byte* const* places, int64_t row) const { return places[place] + row * row_bytes; }
};

struct ChainStep {
  int32_t code = 0;  // A LaneOp, plus its splats.
  Operand a;
  Operand b;
};

// `partial` is the vector that a kSum, kSumSquares or kMaximum step updates; each row's result goes to `result`.
struct ChainReduction {
  bool is_sum = true;
  Operand partial;
  Operand result;
};

struct Chain {
  std::vector<ChainStep> steps;  // The last is kEnd.
  std::vector<ChainReduction> reductions;
};

void RunChain(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns);

// Makes this thread's kStream steps visible to others.
void FinishStreaming();

}  // namespace opexpand::tiles
