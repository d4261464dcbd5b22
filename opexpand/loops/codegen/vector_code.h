// A chain as straight-line code for one vector.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "opexpand/loops/codegen/vector_op.h"
#include "opexpand/loops/tiles/chain.h"

namespace opexpand::tiles {

struct VectorValue {
  enum Kind : uint8_t { kNone, kResult, kConstant, kSplat, kMemory };

  Kind kind = kNone;
  int index = 0;  // Of an instruction, or in the constants, splats or memories of the VectorCode.

  bool is_uniform() const { return kind == kConstant || kind == kSplat; }
  auto operator<=>(const VectorValue&) const = default;
};

// At most two operands are other than results.
struct VectorInstruction {
  VectorOp op = VectorOp::kMove;
  std::array<VectorValue, 3> in;
  int number = 0;
  bool streams = false;  // For a store.

  bool operator==(const VectorInstruction&) const = default;
};

using VectorBody = std::vector<VectorInstruction>;

// The two bodies give the same bits wherever the quick one applies. The careful one takes any input, and never streams.
struct VectorCode {
  VectorBody quick;
  VectorBody careful;
  std::vector<int> normal_splats;  // The quick body needs these to be normal numbers.
  std::vector<uint32_t> constants;
  std::vector<Operand> splats;
  std::vector<Operand> memories;
};

// Nullopt if the chain has Atan, which has no formula here. Unless it `keeps_blocks` in registers, a value that waits
// for a later step does so in memory.
std::optional<VectorCode> Translate(const Chain& chain, bool keeps_blocks);

}  // namespace opexpand::tiles
