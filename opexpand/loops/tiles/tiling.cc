#include "opexpand/loops/tiles/tiling.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "opexpand/loops/layout.h"

namespace opexpand::tiles {
namespace {

constexpr int64_t kWorthwhileTile = 512;   // A tile of this many elements need not take in a further axis.
constexpr int64_t kWorthwhileCopy = 4096;  // The same, where a tile is only copied.
constexpr int64_t kShortLine = 32;         // Loops along fewer elements spend their time on starting and ending.
constexpr int64_t kLongLine = 256;         // Along so many they run at full speed, whatever is left over.
constexpr int64_t kWidestVector = 16;
constexpr int64_t kTransposedLine = 64;
constexpr int64_t kStreamedBytes = int64_t{16} << 20;
constexpr int64_t kStreamedTileBytes = 4096;

// Of the inputs and outputs; const if the region is.
template <class AnyRegion>
auto StridesOf(AnyRegion& region) {
  boost::container::small_vector<decltype(&region.inputs[0].view.strides), 16> strides;
  for (auto& input : region.inputs) strides.push_back(&input.view.strides);
  for (auto& output : region.outputs) strides.push_back(&output.view.strides);
  return strides;
}

bool IsTransposing(const Region& region) {
  const auto is_strided = [](const AxisInts* strides) { return strides->size() > 1 && std::abs(strides->back()) > 4; };
  return std::ranges::any_of(StridesOf(region), is_strided);
}

bool OutgrowsCaches(int64_t bytes) { return bytes >= kStreamedBytes; }

// Only whole cache lines can bypass the caches.
bool FillsCacheLines(int64_t elements, size_t width) { return elements * width % kCacheLine == 0; }

DType OutputType(const Region& region) { return region.steps[region.outputs.front().step].dtype; }

bool OutgrowsCaches(const Region& region) { return OutgrowsCaches(ByteCount(OutputType(region), region.sizes)); }

// How much of an axis a tile takes, if it has `taken` elements so far, and there is `room` for only a part of the axis.
int64_t PartOfAxis(const Region& region, int axis, int64_t taken, int64_t room) {
  // Beyond the caches, the turns of reading, gathering and writing must be short, so that the processor overlaps them.
  // That does not go for a row that is reduced, whose sum must not depend on the size of its batch.
  if (axis < std::ssize(region.sizes) - region.row_rank && OutgrowsCaches(region) && !IsTransposing(region)) {
    const auto width = static_cast<int64_t>(ByteWidth(OutputType(region)));
    const int64_t fewest = FillsCacheLines(taken, width) ? 1 : 16;
    room = std::min(room, std::max(fewest, kStreamedTileBytes / width / taken));
  }
  // A multiple of 16 keeps the tiles of a dense tensor aligned.
  return room >= 16 ? room / 16 * 16 : room;
}

// Whether loops had better run along the last axis than along several axes, for which broadcasts must be gathered.
bool SuitsLoops(const Region& region) {
  const int64_t line = region.sizes.back();
  if (line >= kLongLine) return true;
  if (OutgrowsCaches(region) && !FillsCacheLines(line, ByteWidth(OutputType(region)))) return false;
  return line >= kShortLine && line % kWidestVector <= line / 8;
}

void RemoveTrivialReductions(Region& region) {
  const int64_t row = ElementCount(std::span(region.sizes).last(region.row_rank));
  if (row <= 1 && region.steps.has_reduction()) {
    for (RegionStep step : std::exchange(region.steps, {})) {
      if (IsReduction(step.op) && row == 0) step = RegionStep::Constant(EmptyReduction(step.op, step.dtype));
      if (IsReduction(step.op)) step.op = RegionOp::kCast;
      region.steps.Add(std::move(step));
    }
  }
  if (!region.steps.has_reduction()) region.row_rank = 0;
}

}  // namespace

Tensor EmptyReduction(RegionOp op, DType dtype) {
  if (op != RegionOp::kReduceMax) return Tensor::FromInts(dtype, {}, {op == RegionOp::kReduceProd ? 1 : 0});
  if (IsFloat(dtype)) return Tensor::FromDoubles(dtype, {}, {-HUGE_VAL});
  return Tensor::FromInts(dtype, {}, {static_cast<int64_t>(LowestValue(dtype))});
}

Region Simplified(Region region) {
  RemoveTrivialReductions(region);
  const int rank = static_cast<int>(region.sizes.size());
  for (int axis = 0; axis < rank; ++axis) {
    if (region.sizes[axis] > 0) continue;
    std::erase_if(region.outputs, [axis](const RegionOutput& output) { return output.view.strides[axis] != 0; });
  }

  const int first_row_axis = rank - region.row_rank;
  // What is left of an empty row, for one, may be of any size.
  for (int axis = 0; axis < first_row_axis; ++axis) {
    const auto varies = [axis](const RegionOutput& output) { return output.view.strides[axis] != 0; };
    if (std::ranges::none_of(region.outputs, varies)) region.sizes[axis] = 1;
  }

  const auto views = StridesOf(region);
  int kept = 0;
  region.row_rank = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = region.sizes[axis];
    if (size <= 1) continue;
    const bool in_row = axis >= first_row_axis;
    const auto continues = [&](const AxisInts* strides) { return (*strides)[kept - 1] == (*strides)[axis] * size; };
    if (kept > 0 && in_row == (region.row_rank > 0) && std::ranges::all_of(views, continues)) {
      region.sizes[kept - 1] *= size;
    } else {
      region.sizes[kept++] = size;
      if (in_row) ++region.row_rank;
    }
    for (AxisInts* strides : views) (*strides)[kept - 1] = (*strides)[axis];
  }
  region.sizes.resize(kept);
  for (AxisInts* strides : views) strides->resize(kept);
  if (kept == 0) {
    region.sizes = {1};
    for (AxisInts* strides : views) *strides = {0};
  }
  return region;
}

Tiling Tiling::Choose(const Region& region, int64_t elements) {
  Tiling tiling = {.sizes = region.sizes, .tile = AxisInts(region.sizes.size(), 1)};
  const int last = tiling.rank() - 1;
  const int64_t line = region.sizes[last];
  // A further axis makes broadcasts into gathers, which costs nothing if copying is all that there is to do.
  const bool only_copies = region.steps.size() == 1 && !IsTransposing(region);
  const int64_t large_enough = only_copies ? kWorthwhileCopy : kWorthwhileTile;
  // Takes in the axes from `inner` outwards to `outer`, until the tile is large enough.
  const auto grow = [&](int inner, int outer) {
    for (int axis = inner; axis >= outer; --axis) {
      const int64_t taken = ElementCount(tiling.tile);
      if (axis < inner && taken >= large_enough) break;
      const int64_t room = std::max<int64_t>(1, elements / taken);
      tiling.tile[axis] = room >= region.sizes[axis] ? region.sizes[axis] : PartOfAxis(region, axis, taken, room);
      if (room < region.sizes[axis]) break;
    }
  };

  if (region.row_rank > 0) {
    tiling.first_column_axis = tiling.rank() - region.row_rank;
    const auto row = std::span(region.sizes).last(region.row_rank);
    const bool has_long_lines = row.size() > 1 && line >= kWorthwhileTile;
    if (ElementCount(row) <= std::min(kLongestWholeRow, 16 * elements) && !has_long_lines) {
      std::ranges::copy(row, tiling.tile.begin() + tiling.first_column_axis);
      grow(tiling.first_column_axis - 1, 0);
    } else {
      grow(last, tiling.first_column_axis);
      for (int axis = tiling.first_column_axis; axis <= last; ++axis) tiling.tiles_per_row *= tiling.TilesAlong(axis);
    }
  } else if (!SuitsLoops(region)) {
    grow(last, 0);  // One long row, for which broadcast operands are gathered.
  } else {
    tiling.first_column_axis = last;
    const int64_t room = IsTransposing(region) ? std::min(kTransposedLine, elements) : elements;
    tiling.tile[last] = room >= line ? line : PartOfAxis(region, last, 1, room);
    grow(last - 1, 0);
  }
  return tiling;
}

int64_t Tiling::tile_count() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank(); ++axis) count *= TilesAlong(axis);
  return count;
}

Tiling::Axes Tiling::AxesOf(Extent extent) const {
  Axes axes;
  for (int axis = 0; axis < rank(); ++axis) {
    if (tile[axis] > 1 && (extent & (axis < first_column_axis ? kRows : kColumns)) != 0) axes.push_back(axis);
  }
  return axes;
}

int64_t Tiling::ElementsOf(Extent extent) const {
  int64_t count = 1;
  for (const int axis : AxesOf(extent)) count *= tile[axis];
  return count;
}

Extent Tiling::ExtentOf(const AxisInts& strides) const {
  Extent extent = kOne;
  for (const int axis : AxesOf(kFull)) {
    if (strides[axis] != 0) extent |= axis < first_column_axis ? kRows : kColumns;
  }
  return extent;
}

int64_t Tiling::BytesOf(const AxisInts& strides, size_t width) const {
  auto bytes = static_cast<int64_t>(width);
  for (int axis = 0; axis < rank(); ++axis) bytes *= strides[axis] != 0 ? sizes[axis] : 1;
  return bytes;
}

bool Tiling::Streams(const AxisInts& strides, size_t width) const {
  return (ExtentOf(strides) & kColumns) != 0 && FillsCacheLines(ElementsOf(kColumns), width) &&
         OutgrowsCaches(BytesOf(strides, width));
}

int Tiling::LastCutAxis() const {
  int axis = rank() - 1;
  while (axis > 0 && TilesAlong(axis) == 1) --axis;
  return axis;
}

int64_t Tiling::StepToNextTile(const AxisInts& strides) const {
  const int axis = LastCutAxis();
  return TilesAlong(axis) > 1 ? strides[axis] * tile[axis] : 0;
}

bool Tiling::IsDense(const AxisInts& strides, Extent extent) const {
  int64_t expected = ElementsOf(extent);
  return std::ranges::all_of(AxesOf(extent), [&](int axis) { return strides[axis] == (expected /= tile[axis]); });
}

std::optional<int64_t> Tiling::DirectRowStride(const AxisInts& strides) const {
  const Extent extent = ExtentOf(strides);
  if (extent != kFull) return IsDense(strides, extent) ? std::optional<int64_t>(extent == kRows) : std::nullopt;
  if (!IsDense(strides, kColumns)) return std::nullopt;
  const Axes axes = AxesOf(kRows);
  for (size_t i = 1; i < axes.size(); ++i) {
    if (strides[axes[i - 1]] != strides[axes[i]] * tile[axes[i]]) return std::nullopt;
  }
  return strides[axes.back()];
}

}  // namespace opexpand::tiles
