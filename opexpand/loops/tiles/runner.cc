// CompileRegion: picks a tile size, and walks the tiles.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/memo.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/loops/tiles/outer_axes.h"
#include "opexpand/loops/tiles/program.h"

namespace opexpand::tiles {
namespace {

constexpr int64_t kLargestTile = 16384;  // In elements.
constexpr int64_t kSmallestGoodTile = 1024;
constexpr int64_t kSmallestTile = 16;
constexpr int64_t kWorthSpecialising = 256;           // The elements of a region.
constexpr int64_t kMostCached = int64_t{1} << 20;     // The same. A larger one has a program of its own.
constexpr size_t kGoodWorkspace = size_t{16} * 1024;  // Leaves half of a small L1 cache to the inputs.
constexpr size_t kStackBytes = size_t{256} * 1024;

// The workspace, then a total for each home, then the places.
size_t StackBytes(const Program& program) {
  return program.workspace_bytes + (2 * program.homes.size() + program.workspace_offsets.size()) * sizeof(uint64_t);
}

Program Plan(const Region& region) {
  // A region that reduces goes over its inputs several times, so they too must stay in L1, with the next tile's.
  int64_t elements = region.row_rank > 0 ? kLargestTile / 8 : kLargestTile;
  for (; elements >= kSmallestTile; elements /= 2) {
    Tiling tiling = Tiling::Choose(region, elements);
    WorkGraph graph = LowerRegion(region, tiling);
    Program program = Schedule(std::move(graph), std::move(tiling));
    const bool fits_cache = program.workspace_bytes <= kGoodWorkspace || elements <= kSmallestGoodTile;
    if (fits_cache && StackBytes(program) <= kStackBytes) return program;
  }
  ThrowUnsupported("a fused region of {} steps has too many values alive at once", region.steps.size());
}

// In a tile of these sizes.
Runs RunsOf(const Program& program, const Move& move, std::span<const int64_t> sizes) {
  const Home& home = program.homes[move.strided];
  const auto width = static_cast<int64_t>(home.width);
  Runs runs = {move.offsets.data(), 1, 1, width, width, home.width};
  if (move.run_axis >= 0) {
    runs.length = sizes[move.run_axis];
    runs.step *= home.view.strides[move.run_axis];
    runs.pitch *= program.tiling.tile[move.run_axis];
  }
  if (move.cut_axis >= 0) runs.count = sizes[move.cut_axis] * move.runs_per_index;
  return runs;
}

// Takes time now to make instructions faster: chains become machine code, and gathers shuffles, where they can.
void Specialise(Program& program) {
  const Tiling& tiling = program.tiling;
  for (std::vector<Instruction>& pass : program.passes) {
    for (auto& [extent, action] : pass) {
      if (const Chain* chain = std::get_if<Chain>(&action)) {
        // What is computed once for each row is too little to be worth code for each count of rows.
        const bool is_per_row = extent == kRows && tiling.ElementsOf(kColumns) > 1;
        if (MachineCode code(*chain, is_per_row ? 0 : tiling.ElementsOf(extent == kFull ? kColumns : extent)); code) {
          action = std::move(code);
        }
      } else if (Move* move = std::get_if<Move>(&action); move != nullptr && move->gathers && move->memo < 0) {
        if (tiling.tile_count() > 1) move->shuffles = PlanShuffles(RunsOf(program, *move, tiling.tile));
      }
    }
  }
}

// If the first axis, which may be a part of the row, ends at `outer`.
int64_t TilesPerRow(const Tiling& tiling, int64_t outer) {
  if (tiling.first_column_axis > 0 || tiling.tiles_per_row == 1) return tiling.tiles_per_row;
  return tiling.tiles_per_row / tiling.TilesAlong(0) * DivideUp(outer, tiling.tile[0]);
}

// One thread's walk over tiles.
class Walker {
 public:
  // The first axis ends at `outer`, which may be before the program's does.
  Walker(const Program& program, const OuterAxes& slices, int64_t outer, const Buffers& buffers)
      : program_(program), tiling_(program.tiling), slices_(slices), outer_(outer), buffers_(buffers) {
    const size_t homes = program.homes.size();
    std::byte* const totals = stack_.data() + program.workspace_bytes;
    places_ = reinterpret_cast<std::byte**>(totals + homes * sizeof(uint64_t));
    for (size_t i = 0; i < homes; ++i) {
      places_[i] = totals + i * sizeof(uint64_t);
      std::memcpy(places_[i], &program.homes[i].bits, sizeof(uint64_t));
    }
    for (size_t i = 0; i < program.workspace_offsets.size(); ++i) {
      places_[homes + i] = stack_.data() + program.workspace_offsets[i];
    }
  }

  void EnterSlice(int64_t slice) {
    slices_.IndexOf(slice, slice_index_);
    next_tile_ = -1;
  }

  // A task is a tile, or all the tiles of a long row.
  void RunTask(int64_t task) {
    const int64_t tiles = TilesPerRow(tiling_, outer_);
    for (size_t i = 0; tiling_.tiles_per_row > 1 && i < program_.homes.size(); ++i) {
      const Home& home = program_.homes[i];
      if (home.kind == Home::kTotal) std::memcpy(places_[i], &home.bits, sizeof(uint64_t));
    }
    for (const std::vector<Instruction>& pass : program_.passes) {
      for (int64_t tile = task * tiles; tile < (task + 1) * tiles; ++tile) {
        Enter(tile);
        for (const Instruction& instruction : pass) Run(instruction);
      }
    }
  }

 private:
  int64_t SizeOf(int axis) const { return axis == 0 ? outer_ : tiling_.sizes[axis]; }

  std::byte* Start(const Home& home) const {
    const int index = slices_.BufferOf(home.view.buffer);
    const void* const buffer = home.kind == Home::kInput ? buffers_.inputs[index] : buffers_.outputs[index];
    return static_cast<std::byte*>(const_cast<void*>(buffer));
  }

  // Without a division if it is the next tile.
  void MoveOriginTo(int64_t tile) {
    if (std::exchange(next_tile_, tile + 1) == tile) {
      int axis = tiling_.rank() - 1;
      while ((origin_[axis] += tiling_.tile[axis]) >= tiling_.sizes[axis]) origin_[axis--] = 0;
      return;
    }
    for (int axis = tiling_.rank() - 1; axis > 0; --axis) {
      const int64_t count = tiling_.TilesAlong(axis);
      origin_[axis] = tile % count * tiling_.tile[axis];
      tile /= count;
    }
    origin_[0] = tile * tiling_.tile[0];
  }

  // Goes on to the next tile, if it has the same sizes and only its origin on one axis differs.
  bool Slide(int64_t tile) {
    const int axis = program_.sliding_axis;
    if (tile != next_tile_ || origin_[axis] + 2 * tiling_.tile[axis] > SizeOf(axis)) return false;
    ++next_tile_;
    origin_[axis] += tiling_.tile[axis];
    for (const auto& [home, bytes] : program_.slides) places_[home] += bytes;
    return true;
  }

  void Enter(int64_t tile) {
    if (Slide(tile)) return;
    MoveOriginTo(tile);
    rows_ = columns_ = 1;
    is_whole_ = true;
    for (int axis = 0; axis < tiling_.rank(); ++axis) {
      sizes_[axis] = std::min(tiling_.tile[axis], SizeOf(axis) - origin_[axis]);
      is_whole_ &= sizes_[axis] == tiling_.tile[axis];
      (axis < tiling_.first_column_axis ? rows_ : columns_) *= sizes_[axis];
    }
    for (size_t i = 0; i < program_.homes.size(); ++i) {
      const Home& home = program_.homes[i];
      if (home.kind != Home::kInput && home.kind != Home::kOutput) continue;
      int64_t offset = home.view.offset + slices_.OffsetOf(home.view.buffer, slice_index_);
      for (int axis = 0; axis < tiling_.rank(); ++axis) offset += origin_[axis] * home.view.strides[axis];
      places_[i] = Start(home) + offset * static_cast<int64_t>(home.width);
    }
  }

  void Run(const Instruction& instruction) {
    if (const Move* move = std::get_if<Move>(&instruction.action)) return RunMove(*move);
    const Extent extent = instruction.extent;
    const int64_t rows = extent == kFull ? rows_ : 1;
    const int64_t columns = extent == kOne ? 1 : extent == kRows ? rows_ : columns_;
    if (const auto* code = std::get_if<MachineCode>(&instruction.action)) return (*code)(places_, rows, columns);
    if (const Chain* chain = std::get_if<Chain>(&instruction.action)) return RunChain(*chain, places_, rows, columns);

    const auto& call = std::get<LoopCall>(instruction.action);
    for (int64_t row = 0; row < rows; ++row) {
      LoopRow arguments = {.out = call.out.Row(places_, row), .count = columns};
      for (size_t i = 0; i < call.in.size(); ++i) {
        arguments.in[i] = call.in[i].Row(places_, row);
        arguments.mask[i] = call.in[i].column_mask;
      }
      call.loop(arguments);
    }
  }

  void RunMove(const Move& move) {
    std::byte* const tensor = places_[move.strided];
    if (move.shuffles && is_whole_) return Gather(*move.shuffles, tensor, places_[move.dense]);
    const AxisInts& strides = program_.homes[move.strided].view.strides;
    const Runs runs = RunsOf(program_, move, sizes_);
    if (!move.gathers) {
      for (int axis = 0; axis < tiling_.rank(); ++axis) {
        if (strides[axis] == 0 && origin_[axis] > 0) return;
      }
      return Scatter(runs, places_[move.dense], tensor);
    }
    if (move.memo >= 0) {
      if (places_[move.memo] == tensor) return;
      places_[move.memo] = is_whole_ ? tensor : nullptr;
    }
    // Reads stay within the tile's own span, which the tensor surely covers.
    int64_t last = 0;
    for (int axis = 0; axis < tiling_.rank(); ++axis) last += (sizes_[axis] - 1) * std::max<int64_t>(strides[axis], 0);
    Gather(runs, tensor, tensor + (last + 1) * runs.width, places_[move.dense]);
  }

  const Program& program_;
  const Tiling& tiling_;
  const OuterAxes& slices_;
  const int64_t outer_;
  const Buffers& buffers_;
  std::byte** places_;
  int64_t next_tile_ = -1;
  // Of the current tile.
  std::array<int64_t, limits::kRank> slice_index_;
  std::array<int64_t, limits::kRank> origin_;
  std::array<int64_t, limits::kRank> sizes_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  bool is_whole_ = true;
  alignas(64) std::array<std::byte, kStackBytes> stack_;
};

int64_t CostPerElement(const Region& region) {
  int64_t cost = 2 * std::ssize(region.outputs);
  for (const RegionStep& step : region.steps) {
    const bool is_dear = step.op == RegionOp::kPow || (step.op >= RegionOp::kSqrt && step.op <= RegionOp::kAtan);
    cost += is_dear ? 4 : step.op == RegionOp::kConstant ? 0 : 1;
  }
  return std::max<int64_t>(1, cost / 2);
}

// One program serves all regions that differ only in their first axis, and that fit the same cache of the processor.
void ExtendFirstAxis(Region& region, int64_t slices) {
  // Of all reductions, only a maximum is the same however its row is cut.
  const auto depends_on_order = [](const RegionStep& step) {
    return IsReduction(step.op) && step.op != RegionOp::kReduceMax;
  };
  if (region.row_rank == std::ssize(region.sizes) &&
      (region.row_rank > 1 || std::ranges::any_of(region.steps, depends_on_order)))
    return;
  const int64_t elements = ElementCount(region.sizes);
  for (const int64_t most : {kWorthSpecialising - 1, int64_t{1} << 13, int64_t{1} << 17, kMostCached}) {
    if (slices * elements > most) continue;
    region.sizes[0] = most / (elements / region.sizes[0]);
    return;
  }
}

std::shared_ptr<const Program> ProgramFor(const Region& simple, bool specialises) {
  static auto& programs = *new Memo<std::shared_ptr<const Program>>;
  std::string key = KeyOf(simple);
  AppendToKey(key, specialises, ChainLanes());
  return programs.Get(key, [&] {
    auto program = std::make_shared<Program>(Plan(simple));
    program->cost_per_element = CostPerElement(simple);
    if (specialises) Specialise(*program);
    return program;
  });
}

}  // namespace
}  // namespace opexpand::tiles

namespace opexpand::inline internal {

SizedKernel CompileRegion(Region region) {
  Region simple = tiles::Simplified(std::move(region));
  if (simple.outputs.empty()) return {.run = [](const Buffers&) {}};
  const int64_t elements = ElementCount(simple.sizes);
  const bool shares_program = !simple.has_fixed_sizes && elements <= tiles::kMostCached;
  tiles::OuterAxes slices = shares_program ? tiles::OuterAxes(simple) : tiles::OuterAxes();
  const int64_t outer = simple.sizes[0];
  tiles::ExtendFirstAxis(simple, slices.count());
  // Code sums in another order than the interpreter, and a row's result must not depend on the size of its batch.
  auto program = tiles::ProgramFor(simple, simple.row_rank > 0 || elements >= tiles::kWorthSpecialising);
  const tiles::Tiling& tiling = program->tiling;
  const int64_t tasks =
      tiling.tile_count() / tiling.TilesAlong(0) * DivideUp(outer, tiling.tile[0]) / tiles::TilesPerRow(tiling, outer);
  const int64_t cost = elements / slices.count() / tasks * program->cost_per_element;
  return {
      .run = [program = std::move(program), slices = std::move(slices), outer, tasks, cost](const Buffers& buffers) {
        ParallelFor(slices.count() * tasks, cost, [&](int64_t begin, int64_t end) {
          tiles::Walker walker(*program, slices, outer, buffers);
          for (int64_t slice = begin / tasks; slice * tasks < end; ++slice) {
            walker.EnterSlice(slice);
            const int64_t last = std::min(tasks, end - slice * tasks);
            for (int64_t task = std::max<int64_t>(0, begin - slice * tasks); task < last; ++task) walker.RunTask(task);
          }
          if (program->streams) tiles::FinishStreaming();
        });
      }};
}

}  // namespace opexpand::inline internal
