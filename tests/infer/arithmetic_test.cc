// Broadcasting, slices and windows against brute-force enumeration, and the promotion table.
#include <set>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/infer/slice.h"
#include "opexpand/infer/window.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

int64_t Pick(int64_t min, int64_t max) { return *rc::gen::resize(100, rc::gen::inRange(min, max + 1)); }

Shape PickShape() {
  Dims dims(Pick(0, 3));
  for (Dim& dim : dims) {
    const int64_t min = Pick(0, 3);
    dim = Dim::Between(min, min + Pick(0, 2));
  }
  return dims;
}

std::vector<Ints> AllSizes(const Shape& shape, int64_t rank) {
  std::vector<Ints> all = {Ints(rank - shape.rank(), 1)};
  for (const Dim& dim : shape.dims()) {
    for (const Ints& prefix : std::exchange(all, {})) {
      for (int64_t size = dim.min(); size <= dim.max(); ++size) all.emplace_back(prefix).push_back(size);
    }
  }
  return all;
}

TEST(Broadcast, GivesTheTightestBoundsOfAllThatBroadcast) {
  EXPECT_TRUE(rc::check([] {
    const Shape a = PickShape();
    const Shape b = PickShape();
    const int64_t rank = std::max(a.rank(), b.rank());
    std::optional<Shape> hull;
    for (const Ints& x : AllSizes(a, rank)) {
      for (const Ints& y : AllSizes(b, rank)) {
        Dims sizes;
        for (int64_t i = 0; i < rank && (x[i] == y[i] || x[i] == 1 || y[i] == 1); ++i) {
          sizes.emplace_back(x[i] == 1 ? y[i] : x[i]);
        }
        if (std::ssize(sizes) == rank) hull = hull ? Either(*hull, Shape(sizes)) : Shape(sizes);
      }
    }
    RC_ASSERT(BroadcastShapes(a, b) == hull);
  }));
}

TEST(Broadcast, KeepsASymbolOnlyWhereItCannotBeStretched) {
  const Dim n = Dim::Symbol("N");
  EXPECT_EQ(ToString(*BroadcastDims(n, n)), "N");
  EXPECT_EQ(ToString(*BroadcastDims(1, n)), "N");
  EXPECT_EQ(ToString(*BroadcastDims(n, 4)), "4");
  EXPECT_EQ(ToString(*BroadcastDims(n, Dim::Symbol("M"))), "?");
  EXPECT_EQ(ToString(*BroadcastDims(n, Dim::Symbol("M", 2, 9))), "M{2..9}");
}

// The indices that ONNX's specification of Slice describes.
Ints SlicedIndices(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {};
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
  Ints indices;
  for (int64_t i = start; step > 0 ? i < end : i > end; i += step) indices.push_back(i);
  return indices;
}

TEST(Slice, BoundsAndFormulasHoldForEverySize) {
  const Dim n = Dim::Symbol("n");
  // Each index is factor * n + offset.
  std::vector<std::pair<int64_t, int64_t>> indices = {{0, INT64_MAX}, {0, INT64_MIN}, {0, -INT64_MAX}};
  for (int64_t offset = -3; offset <= 3; ++offset) {
    for (const int64_t factor : {-1, 0, 1}) indices.emplace_back(factor, offset);
  }
  for (const int64_t step : {-2, -1, 1, 3}) {
    for (const auto& [start_factor, start_offset] : indices) {
      for (const auto& [end_factor, end_offset] : indices) {
        const Dim start = n * start_factor + start_offset;
        const Dim end = n * end_factor + end_offset;
        const Dim count = SlicedSize(n, start, end, step);
        for (int64_t size = 0; size < 8; ++size) {
          const int64_t from = start_factor * size + start_offset;
          const int64_t to = end_factor * size + end_offset;
          const Ints expected = SlicedIndices(size, from, to, step);
          const SliceRange range = ResolveSlice(size, from, to, step);
          Ints taken;
          for (int64_t i = 0; i < range.count; ++i) taken.push_back(range.start + i * range.step);
          ASSERT_EQ(taken, expected);
          ASSERT_TRUE(count.MayBe(range.count) && (count.formula().empty() || (count == n && range.count == size)))
              << Format("[{}:{}:{}] of {} is {}, not {}", start, end, step, size, range.count, count);
        }
      }
    }
  }
}

TEST(Window, CountsTheWindowsThatFit) {
  EXPECT_TRUE(rc::check([] {
    const Window window{{Pick(1, 4)}, {Pick(1, 3)}, {Pick(1, 2)}, {Pick(0, 2), Pick(0, 2)}, {}, Pick(0, 1) == 1};
    const int64_t size = Pick(window.Extent(0), 12);
    const int64_t padded = size + window.pads[0] + window.pads[1];
    int64_t count = 0;
    for (int64_t start = 0; start < padded; start += window.strides[0]) {
      const int64_t end = start + window.Extent(0);
      count += window.ceil_mode ? end - window.strides[0] < padded && start < size + window.pads[0] : end <= padded;
    }
    RC_ASSERT(window.OutputSize(0, size).Is(count));
    RC_ASSERT(window.OutputSize(0, Dim::Symbol("n", size - 1, size + 2)).MayBe(count));
  }));
}

TEST(Window, SamePaddingPutsTheOddOneOnTheNamedSide) {
  Window window{{4, 3}, {1, 2}, {1, 1}, {0, 0, 0, 0}, AutoPad::kSameUpper};
  EXPECT_EQ(window.PadsFor({5, 6}), (Ints{1, 0, 2, 1}));
  window.auto_pad = AutoPad::kSameLower;
  EXPECT_EQ(window.PadsFor({5, 6}), (Ints{2, 1, 1, 0}));
}

TEST(Promotion, FollowsTheTable) {
  const Strings names = {"bool", "uint8", "int8", "uint32", "int32", "int64", "float16", "bfloat16", "float64"};
  const std::vector<Strings> lower_triangle = {
      {"bool"},
      {"uint8", "uint8"},
      {"int8", "int16", "int8"},
      {"uint32", "uint32", "", "uint32"},
      {"int32", "int32", "int32", "", "int32"},
      {"int64", "int64", "int64", "", "int64", "int64"},
      Strings(7, "float16"),
      {"bfloat16", "bfloat16", "bfloat16", "bfloat16", "bfloat16", "bfloat16", "float32", "bfloat16"},
      Strings(9, "float64"),
  };
  for (size_t row = 0; row < names.size(); ++row) {
    for (size_t column = 0; column < names.size(); ++column) {
      EXPECT_EQ(Promote(*DTypeFromName(names[row]), *DTypeFromName(names[column])),
                DTypeFromName(lower_triangle[std::max(row, column)][std::min(row, column)]))
          << names[row] << " with " << names[column];
    }
  }
  EXPECT_EQ(Promote(DType::kString, DType::kFloat32), std::nullopt);
}

}  // namespace
}  // namespace opexpand
