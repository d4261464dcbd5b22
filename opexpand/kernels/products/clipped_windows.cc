#include "opexpand/kernels/products/clipped_windows.h"

#include <algorithm>
#include <array>

#include <boost/container/small_vector.hpp>

#include "opexpand/kernels/products/multiply.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

using Pair = Plane::Pair;

constexpr int64_t kMostTaps = 7;  // Along an axis.
constexpr int64_t kMostPanelColumns = 64;
constexpr int64_t kLongestLine = 192;  // Of a band.

// Adjacent results along one axis, whose windows have the same taps within the image.
struct Band {
  int64_t first;  // In the tile.
  int64_t count;
  int64_t first_tap;
  int64_t end_tap;
};

using Bands = boost::container::small_vector<Band, 2 * kMostTaps + 2>;

int64_t WindowStart(const Plane& plane, int axis, int64_t result) {
  return result * plane.strides[axis] - plane.pads[axis];
}

Bands BandsAlong(const Plane& plane, const PlaneTile& tile, int axis) {
  Bands bands;
  for (int64_t i = 0; i < tile.sizes[axis]; ++i) {
    const int64_t start = WindowStart(plane, axis, tile.origin[axis] + i);
    const int64_t first_tap = std::clamp<int64_t>(-start, 0, plane.kernel[axis]);
    const int64_t end_tap = std::clamp(plane.input[axis] - start, first_tap, plane.kernel[axis]);
    if (!bands.empty() && bands.back().first_tap == first_tap && bands.back().end_tap == end_tap &&
        bands.back().count < kLongestLine) {
      ++bands.back().count;
    } else {
      bands.push_back({i, 1, first_tap, end_tap});
    }
  }
  return bands;
}

class ClippedConvolver {
 public:
  ClippedConvolver(const Plane& plane, const Panels& filters, const PlaneTile& tile)
      : plane_(plane),
        filters_(filters),
        tile_(tile),
        pixel_bytes_{plane.input[1] * plane.channels, plane.channels},
        tap_words_(plane.channels / kWordBytes) {
    for (int64_t y = 0; y < plane.kernel[0]; ++y) runs_[y] = y * pixel_bytes_[0];
    for (const int axis : {0, 1}) {
      for (int64_t i = 0; i < std::min(kLongestLine, tile.sizes[axis]); ++i) {
        windows_[axis][i] = i * plane.strides[axis] * pixel_bytes_[axis];
      }
    }
  }

  void Run() {
    const int64_t width = filters_.row_bytes / kWordBytes;
    const std::array bands = {BandsAlong(plane_, tile_, 0), BandsAlong(plane_, tile_, 1)};
    for (column_ = 0; column_ < tile_.filters; column_ += width) {
      columns_ = std::min(width, tile_.filters - column_);
      panel_ = filters_.data + (tile_.first_filter + column_) / width * filters_.panel_bytes;
      ahead_ = panel_ + filters_.panel_bytes;
      for (const Band& down : bands[0]) {
        for (const Band& across : bands[1]) RunBox({down, across});
      }
    }
  }

 private:
  using Box = std::array<Band, 2>;
  using Sums = std::array<int32_t, kMostPanelColumns>;

  const std::byte* RowOf(int64_t word) const { return panel_ + (1 + word) * filters_.row_bytes; }

  // What the image's zero point takes from each sum.
  Sums Corrections(const Box& box) const {
    Sums corrections = {};
    const int64_t depth = plane_.kernel[0] * plane_.kernel[1] * tap_words_;
    for (int64_t y = box[0].first_tap; tile_.zero != 0 && y < box[0].end_tap; ++y) {
      for (int64_t x = box[1].first_tap; x < box[1].end_tap; ++x) {
        const auto* const sums = reinterpret_cast<const int32_t*>(RowOf(depth + y * plane_.kernel[1] + x));
#pragma omp simd
        for (int64_t i = 0; i < columns_; ++i) corrections[i] -= tile_.zero * sums[i];
      }
    }
    return corrections;
  }

  // Line by line, along its longer side.
  void RunBox(const Box& box) {
    const Sums corrections = Corrections(box);
    const int axis = box[0].count > box[1].count ? 0 : 1;
    const Band& lines = box[1 - axis];
    const PanelLoops loops(filters_.has_small_bytes ? Arithmetic::kSmallQuads : Arithmetic::kQuads, box[axis].count,
                           columns_);
    Pair at = {box[0].first, box[1].first};
    for (; at[1 - axis] < lines.first + lines.count; ++at[1 - axis]) RunLine(box, axis, at, loops, corrections);
  }

  void RunLine(const Box& box, int axis, Pair at, const PanelLoops& loops, const Sums& corrections) {
    const auto& [down, across] = box;
    const int64_t taps = across.end_tap - across.first_tap;
    // Whole rows of the kernel are adjacent in the panel, and take one pass.
    const int64_t rows_at_once = taps == plane_.kernel[1] ? down.end_tap - down.first_tap : 1;
    const auto window = [&](int i) { return WindowStart(plane_, i, tile_.origin[i] + at[i]) * pixel_bytes_[i]; };
    MatrixPass pass = {
        .a = Advance(tile_.image, window(0) + window(1)),
        .rows = windows_[axis].data(),
        .run_words = plane_.kernel[1] * tap_words_,
        .skipped = across.first_tap * tap_words_,
        .words = down.first_tap < down.end_tap ? rows_at_once * taps * tap_words_ : 0,
        .row_bytes = filters_.row_bytes,
        .earlier = reinterpret_cast<const std::byte*>(corrections.data()),
        .c = Advance(tile_.target,
                     (at[0] * tile_.target_strides[0] + at[1] * tile_.target_strides[1] + column_) * kWordBytes),
        .c_row = tile_.target_strides[axis] * kWordBytes,
        .ahead_step = ahead_step_};
    // A window that lies wholly in the padding takes one pass over nothing.
    int64_t y = down.first_tap;
    do {
      pass.runs = runs_.data() + y;
      pass.b = RowOf(y * pass.run_words + pass.skipped);
      pass.ahead = ahead_;
      loops.Run(pass);
      ahead_ += loops.groups() * pass.words * ahead_step_;
      pass.earlier = pass.c;
      pass.earlier_row = pass.c_row;
    } while ((y += rows_at_once) < down.end_tap);
  }

  const Plane& plane_;
  const Panels& filters_;
  const PlaneTile& tile_;
  const Pair pixel_bytes_;
  const int64_t tap_words_;
  // The next panel is fetched in the time of this one.
  const int64_t ahead_step_ = DivideUp(filters_.row_bytes * kMostRows, tile_.sizes[0] * tile_.sizes[1]);
  std::array<int64_t, kMostTaps> runs_;
  std::array<std::array<int64_t, kLongestLine>, 2> windows_;  // From the first of a line, along each axis.
  // Of the current panel.
  int64_t column_ = 0;
  int64_t columns_ = 0;
  const std::byte* panel_ = nullptr;
  const std::byte* ahead_ = nullptr;
};

}  // namespace

bool ClipsWindows(const Plane& plane) {
  // With fewer, the windows at the sides fall into pieces that are too short.
  constexpr int64_t kLeastChannels = 64;
  // All results of a tile read a panel of filters, which must stay in the L2 cache.
  constexpr int64_t kMostDepth = 6144;
  const auto overhangs = [&](int axis) {
    return plane.pads[axis] > 0 ||
           WindowStart(plane, axis, plane.output[axis] - 1) + plane.kernel[axis] > plane.input[axis];
  };
  return plane.channels >= kLeastChannels && plane.channels % kWordBytes == 0 && plane.dilations == Pair{1, 1} &&
         std::ranges::max(plane.kernel) <= kMostTaps && plane.kernel != Pair{1, 1} &&
         plane.kernel[0] * plane.kernel[1] * plane.channels <= kMostDepth && (overhangs(0) || overhangs(1));
}

void ConvolveClipped(const Plane& plane, const Panels& filters, const PlaneTile& tile) {
  ClippedConvolver(plane, filters, tile).Run();
}

}  // namespace opexpand::products
