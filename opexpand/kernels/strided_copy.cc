#include "opexpand/kernels/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "opexpand/kernels/channel_loops.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

using Axis = StridedCopy::Axis;

constexpr int64_t kBlockBytes = int64_t{16} * 1024;
// Rows shorter than this are copied faster by a loop than by a call of memcpy.
constexpr int64_t kShortRow = 8;

template <class T>
void CopyRows(const void* from, void* to, Axis rows, Axis columns) {
  for (int64_t r = 0; r < rows.size; ++r) {
    std::memcpy(static_cast<T*>(to) + r * rows.to, static_cast<const T*>(from) + r * rows.from,
                columns.size * sizeof(T));
  }
}

template <class T>
void CopyElements(const void* from, void* to, Axis rows, Axis columns) {
  constexpr int64_t kWidth = sizeof(T);
  if (columns.size < kShortRow && rows.size > columns.size) std::swap(rows, columns);
  for (int64_t r = 0; r < rows.size; ++r) {
    const std::byte* source = Advance(from, r * rows.from * kWidth);
    T* target = static_cast<T*>(to) + r * rows.to;
    for (int64_t c = 0; c < columns.size; ++c)
      std::memcpy(target + c * columns.to, source + c * columns.from * kWidth, kWidth);
  }
}

template <int64_t kWidth>
void InterleavePlanes(const void* from, void* to, Axis rows, Axis columns) {
  channel_loops::Interleave(kWidth, from, columns.from, columns.size, rows.size, to);
}

// Drops axes of size 1, and joins neighbours that are adjacent in both layouts. At least two axes remain.
std::vector<Axis> MergeAxes(const AxisInts& sizes, const AxisInts& from, const AxisInts& to) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    if (!axes.empty() && axes.back().from == from[i] * sizes[i] && axes.back().to == to[i] * sizes[i]) {
      axes.back() = {axes.back().size * sizes[i], from[i], to[i]};
    } else {
      axes.push_back({sizes[i], from[i], to[i]});
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis());
  return axes;
}

}  // namespace

void TransposeWords(const void* from, void* to, Axis rows, Axis columns) {
  using Quad = uint32_t __attribute__((vector_size(16)));
  const auto source = [from](int64_t word) { return Advance(from, word * int64_t{sizeof(uint32_t)}); };
  auto* target = static_cast<uint32_t*>(to);
  const int64_t whole_rows = rows.size / 4 * 4;
  const int64_t whole_columns = columns.size / 4 * 4;
  for (int64_t r = 0; r < whole_rows; r += 4) {
    for (int64_t c = 0; c < whole_columns; c += 4) {
      const auto load = [&](int64_t i) {
        Quad quad;
        std::memcpy(&quad, source((c + i) * columns.from + r), sizeof(quad));
        return quad;
      };
      const auto store = [&](int64_t i, Quad quad) {
        std::memcpy(target + (r + i) * rows.to + c, &quad, sizeof(quad));
      };
      const Quad low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
      const Quad high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
      const Quad low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
      const Quad high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
      store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
  }
  const auto copy_rest = [&](int64_t r, int64_t row_count, int64_t c, int64_t column_count) {
    if (row_count == 0 || column_count == 0) return;
    CopyElements<uint32_t>(source(c * columns.from + r), target + r * rows.to + c, {row_count, 1, rows.to},
                           {column_count, columns.from, 1});
  };
  copy_rest(0, whole_rows, whole_columns, columns.size - whole_columns);
  copy_rest(whole_rows, rows.size - whole_rows, 0, columns.size);
}

void CopyBytes(const void* from, void* to, int64_t bytes) {
  if (from == to) return;
  ParallelFor(bytes, 1,
              [&](int64_t begin, int64_t end) { std::memcpy(Advance(to, begin), Advance(from, begin), end - begin); });
}

StridedCopy::StridedCopy(size_t width, const AxisInts& sizes, const AxisInts& from_strides, const AxisInts& to_strides)
    : width_(static_cast<int64_t>(width)) {
  if (ElementCount(sizes) == 0) return;
  std::vector<Axis> axes = MergeAxes(sizes, from_strides, to_strides);
  columns_ = axes.back();
  axes.pop_back();
  // With the source's innermost axis as its rows, a block uses whole cache lines on both sides.
  const auto innermost = std::ranges::find_if(axes, [](const Axis& axis) { return axis.from == 1 && axis.size > 1; });
  const bool transposes = columns_.from != 1 && innermost != axes.end();
  const auto row_axis = transposes ? innermost : axes.end() - 1;
  rows_ = *row_axis;
  axes.erase(row_axis);
  for (const Axis& axis : axes) {
    plane_sizes_.push_back(axis.size);
    plane_from_.push_back(axis.from);
    plane_to_.push_back(axis.to);
  }
  planes_ = ElementCount(plane_sizes_);

  const int64_t block = kBlockBytes / width_;
  block_columns_ = std::min(columns_.size, transposes ? block / std::min<int64_t>(rows_.size, 64) : block);
  block_rows_ = std::min(rows_.size, block / block_columns_);
  const bool whole_rows = columns_.from == 1 && columns_.to == 1 && columns_.size >= kShortRow;
  copy_block_ = DispatchWidth(width, [&]<class T>() { return whole_rows ? CopyRows<T> : CopyElements<T>; });
  if (transposes && width == 4 && columns_.to == 1) copy_block_ = TransposeWords;
  if (transposes && (width == 1 || width == 4) && columns_.to == 1 && columns_.size <= 4 && rows_.to == columns_.size) {
    copy_block_ = width == 1 ? InterleavePlanes<1> : InterleavePlanes<4>;
  }
}

void StridedCopy::operator()(const void* from, void* to) const {
  const int64_t across = DivideUp(columns_.size, block_columns_);
  const int64_t per_plane = across * DivideUp(rows_.size, block_rows_);
  ParallelFor(planes_ * per_plane, block_rows_ * block_columns_ * width_, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t plane = block / per_plane;
      const int64_t r = block % per_plane / across * block_rows_;
      const int64_t c = block % across * block_columns_;
      const int64_t source = OffsetOf(plane, plane_sizes_, plane_from_) + r * rows_.from + c * columns_.from;
      const int64_t target = OffsetOf(plane, plane_sizes_, plane_to_) + r * rows_.to + c * columns_.to;
      copy_block_(Advance(from, source * width_), Advance(to, target * width_),
                  {std::min(block_rows_, rows_.size - r), rows_.from, rows_.to},
                  {std::min(block_columns_, columns_.size - c), columns_.from, columns_.to});
    }
  });
}

}  // namespace opexpand::inline internal
