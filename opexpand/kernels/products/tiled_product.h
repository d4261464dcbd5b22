// What each way to multiply supplies: its result one tile at a time. RunTiles makes a kernel of that.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "opexpand/kernels/products/tile_grid.h"
#include "opexpand/loops/region.h"
#include "opexpand/loops/thread_scratch.h"

namespace opexpand::products {

// The order of a product's inputs. The last is the left factor's zero point, or the scales of its blocks.
enum Slot : uint8_t { kLeft, kRight, kBias, kParameter, kSlotCount };

// Null where one is absent.
using Operands = std::array<const void*, kSlotCount>;

inline uint8_t ZeroPointOf(const Operands& operands) {
  return operands[kParameter] != nullptr ? *static_cast<const uint8_t*>(operands[kParameter]) : 0;
}

// Copies an operand into scratch memory, before any tile runs. The copy then takes its slot.
struct Staging {
  Slot slot;
  int64_t bytes;
  std::function<void(const Operands& operands, void* to)> run;
};

struct TileKernel {
  // `target` is where the tile's first element goes. Scratch memory that is not fresh is as a tile of this run left it.
  std::function<void(const Operands& operands, int64_t tile, void* target, const ThreadScratch& scratch)> run;
  int64_t scratch_bytes = 0;
};

// The tiles depend on shapes alone, and one thread computes each, so results don't depend on the thread count.
struct TiledProduct {
  TileGrid grid;
  int64_t tile_cost;                                                                        // In the unit of kTaskCost.
  std::function<TileKernel(const TileGrid& grid, const AxisInts& target_strides)> compile;  // It is called once.
  bool may_stay_cached = false;  // Each tile reads weights of its own, and all are about as many as the L2 caches hold.
};

// How many multiply-adds take as long as moving a byte.
inline constexpr int64_t kProductsPerByte = 4;

// Where an operand starts among a kernel's inputs.
struct Source {
  int buffer = -1;
  int64_t offset = 0;  // In bytes.
};

// All that surrounds the tiles.
struct ProductFrame {
  DType dtype;  // Of the result. Tiles give float32 for a 16-bit float.
  std::array<Source, kSlotCount> sources;
  std::vector<Staging> stagings;
  std::optional<Region> epilogue;
  bool is_serial = false;
};

// A dense copy in the compute type.
Staging StageDense(Slot slot, DType dtype, const AxisInts& sizes, const AxisInts& strides);

SizedKernel RunTiles(TiledProduct product, ProductFrame frame);

}  // namespace opexpand::products
