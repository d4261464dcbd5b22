// A chain: steps on 32-bit lanes that hand a block of vectors from one to the next in registers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace opexpand::tiles {

// Lanes hold a float32, an int32, or a bool as all ones or all zeros. Below, v is the block in the registers, and a
// and b are operands in memory.
// clang-format off
enum class LaneOp : uint8_t {
  // v = a, and the same with widening.
  kLoad, kLoadFloat16, kLoadBFloat16, kLoadBool, kLoadInt8, kLoadUInt8,
  // a = v, perhaps narrowed. kStream bypasses the caches.
  kStore, kStream, kStoreFloat16, kStoreBFloat16, kStoreBool, kStoreByte,
  // v = f(v).
  kSquare, kFloor, kSqrt, kExp, kLog, kErf, kTanh, kSin, kCos, kAtan, kIntToFloat, kFloatToInt,
  // v = f(v, a), where "From" and "Into" are a - v and a / v.
  kAdd, kSub, kSubFrom, kMul, kDiv, kDivInto, kMax, kMin, kEqual, kLess, kGreater, kAnd, kOr, kXor,
  kAddInt, kSubInt, kSubFromInt, kMulInt, kMaxInt, kMinInt, kEqualInt, kLessInt, kGreaterInt,
  // v = v * a + b, v + a * b, and v ? a : b.
  kMulAdd, kAddMul, kSelect,
  // v = v / a, for splats a and b = 1 / a: as v * b wherever b is a normal number.
  kDivByReciprocal,
  // a = the sum, sum of squares or maximum of a and v.
  kSum, kSumSquares, kMaximum,
};
// clang-format on

// The bytes of the largest block on any target.
inline constexpr size_t kBlockBytes = 512;

// Element (row, column) is at places[place] + row * row_bytes + (column & column_mask) * its width.
struct Operand {
  int32_t place = 0;
  int32_t column_mask = 0;
  int64_t row_bytes = 0;

  std::byte* Row(std::byte* const* places, int64_t row) const { return places[place] + row * row_bytes; }
};

// A step's code for each size of block: 8 vectors, 2 vectors, and part of one. Their type depends on the target.
using StepCode = std::array<void (*)(), 3>;

struct ChainStep {
  StepCode code = {};
  Operand a;
  Operand b;
};

// A splat is an operand with one element for a whole row.
StepCode FindStepCode(LaneOp op, bool a_is_splat = false, bool b_is_splat = false);
// For an op that stores or reduces, and ends its chain.
StepCode FindLastStepCode(LaneOp op);

// `partial` is the vector that a kSum, kSumSquares or kMaximum step updates; each row's result goes to `result`.
struct ChainReduction {
  bool is_sum = true;
  Operand partial;
  Operand result;
};

// While a chain is at an element, what lies `ahead` bytes after that element of `operand` is fetched into the cache.
struct Prefetch {
  Operand operand;
  int64_t ahead = 0;
};

inline constexpr size_t kMaxPrefetches = 3;

struct Chain {
  // What a block is first loaded from; it saves a kLoad step.
  std::optional<Operand> source;
  std::vector<ChainStep> steps;  // The last stores or reduces.
  std::vector<ChainReduction> reductions;
  std::vector<Prefetch> prefetches;
  // If set, it runs the largest blocks of the rows in [begin, end).
  void (*inlined)(const Chain& chain, std::byte* const* places, int64_t begin, int64_t end, int64_t columns) = nullptr;
};

// Makes the chain faster if it is so short that a prebuilt loop does all of it.
void InlineIfShort(Chain& chain);

void RunChain(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns);

// Makes this thread's kStream steps visible to others.
void FinishStreaming();

}  // namespace opexpand::tiles
