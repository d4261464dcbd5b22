// A chain: steps on 32-bit lanes that hand a block of vectors from one to the next in registers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "opexpand/loops/primitives.h"

namespace opexpand::tiles {

// Lanes hold a float32, an int32, or a bool as all ones or all zeros. Below, v is the block in the registers, and a
// and b are operands in memory.
struct LaneOp {
  // clang-format off
  enum Kind : uint8_t {
    // v = a, and the same with widening.
    kLoad, kLoadFloat16, kLoadBFloat16, kLoadBool, kLoadInt8, kLoadUInt8,
    // a = v, perhaps narrowed.
    kStore, kStoreFloat16, kStoreBFloat16, kStoreBool, kStoreByte,
    // v = primitive(v), primitive(v, a) or primitive(v, a, b), on floats or on integers and bools.
    kOnFloats, kOnInts,
    // v = f(v).
    kSquare, kIntToFloat, kFloatToInt,
    // The lowest byte of kFloatToInt, for v within the range of a byte or NaN. The other bits are open for a NaN.
    kFloatToByte,
    // To the nearest integer, or the even one, for v within their range.
    kFloatToNearest,
    // v = the larger or the smaller of v and a, which is no NaN.
    kAtLeast, kAtMost,
    // As kAtLeast, but a NaN becomes a too.
    kRaiseTo,
    // v = v * a + b, and v + a * b.
    kMulAdd, kAddMul,
    // v = v / a, for splats a and b = 1 / a: as v * b wherever b is a normal number.
    kDivByReciprocal,
    // a = the sum, sum of squares or maximum of a and v.
    kSum, kSumSquares, kMaximum,
  };
  // clang-format on

  constexpr LaneOp(Kind step_kind, RegionOp op = RegionOp::kInput, bool exchanged = false)
      : kind(step_kind), primitive(op), mirrored(exchanged) {}
  bool operator==(const LaneOp&) const = default;

  Kind kind;
  RegionOp primitive;
  bool mirrored;  // v = primitive(a, v).
};

constexpr LaneOp OnFloats(RegionOp op) { return {LaneOp::kOnFloats, op}; }
constexpr LaneOp OnInts(RegionOp op) { return {LaneOp::kOnInts, op}; }

// The bytes of the largest block on any target.
inline constexpr size_t kBlockBytes = 512;

// Element (row, column) is at places[place] + row * row_bytes + (column & column_mask) * its width.
struct Operand {
  int32_t place = 0;
  int16_t column_mask = 0;
  bool is_block = false;  // The place holds only the current block, for a later step of the same chain.
  int64_t row_bytes = 0;

  // Whether it has one element for a whole row.
  bool is_splat() const { return column_mask == 0 && !is_block; }
  bool operator==(const Operand&) const = default;

  std::byte* Row(std::byte* const* places, int64_t row) const { return places[place] + row * row_bytes; }
};

// A step's code for each size of block: 8 vectors, 2 vectors, and part of one. Their type depends on the target.
using StepCode = std::array<void (*)(), 3>;

struct ChainStep {
  LaneOp op = LaneOp::kLoad;
  bool streams = false;  // For a store, that it had better bypass the caches.
  Operand a;
  Operand b;
  StepCode code = {};
};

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
  Operand spare;  // A block that no step uses.
};

// The lanes of a vector on the instruction set that chains run on.
int ChainLanes();
// Gives the steps their code, which RunChain needs.
void LinkSteps(Chain& chain);
void RunChain(const Chain& chain, std::byte* const* places, int64_t rows, int64_t columns);

// Makes this thread's streaming stores visible to others.
void FinishStreaming();

}  // namespace opexpand::tiles
