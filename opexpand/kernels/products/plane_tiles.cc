#include "opexpand/kernels/products/plane_tiles.h"

#include <algorithm>

#include "opexpand/kernels/products/byte_depthwise.h"
#include "opexpand/kernels/products/clipped_windows.h"
#include "opexpand/kernels/products/depthwise.h"
#include "opexpand/kernels/products/matrix_tiles.h"
#include "opexpand/kernels/products/padded_image.h"
#include "opexpand/kernels/products/winograd.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/threads.h"

namespace opexpand::products {
namespace {

using Pair = Plane::Pair;
using PlaneKernel =
    std::function<void(const PlaneTile& tile, const void* staged_filters, const ThreadScratch& scratch)>;

constexpr int64_t kDepthwiseElements = int64_t{8} * 1024;
// So many squares are the rows of one matrix product.
constexpr int64_t kTileSquares = 36;
constexpr int64_t kMostSharedBytes = int64_t{10} << 20;
// So few are transformed sooner than they come from another core's cache.
constexpr int64_t kMostBytesPerThread = int64_t{768} << 10;
// Transforming filters takes as long as multiplying them by so many squares.
constexpr int64_t kSquaresPerTransform = 5;

TiledProduct Tiled(const Plane& plane, DType dtype, const AxisInts& sizes, Pair tile_sizes, int64_t tile_filters,
                   int64_t depth, const PlaneKernel& kernel, int64_t scratch_bytes) {
  const size_t last = sizes.size() - 1;
  const bool has_rows = last == 3;
  const int64_t image_bytes = plane.input[0] * plane.input[1] * plane.channels * static_cast<int64_t>(ByteWidth(dtype));
  auto compile = [=](const TileGrid& grid, const AxisInts& strides) -> TileKernel {
    const Pair target_strides = {strides[last - 2], strides[last - 1]};
    auto run = [=](const Operands& operands, int64_t index, void* target, const ThreadScratch& scratch) {
      const Pair origin = {has_rows ? grid.Origin(index, 1) : 0, grid.Origin(index, last - 1)};
      const int64_t first_filter = grid.Origin(index, last);
      kernel({.image = Advance(operands[kLeft], grid.Origin(index, 0) * image_bytes),
              .zero = ZeroPointOf(operands),
              .bias = static_cast<const float*>(operands[kBias]),
              .origin = origin,
              .sizes = {std::min(tile_sizes[0], plane.output[0] - origin[0]),
                        std::min(tile_sizes[1], plane.output[1] - origin[1])},
              .first_filter = first_filter,
              .filters = std::min(tile_filters, plane.filters - first_filter),
              .target = static_cast<float*>(target),
              .target_strides = target_strides},
             operands[kRight], scratch);
    };
    return {std::move(run), scratch_bytes};
  };
  return {TileGrid(sizes, has_rows ? AxisInts{1, tile_sizes[0], tile_sizes[1], tile_filters}
                                   : AxisInts{1, tile_sizes[1], tile_filters}),
          tile_sizes[0] * tile_sizes[1] * tile_filters * (depth / kProductsPerByte + kWordBytes), std::move(compile)};
}

TiledProduct TileDepthwise(const Plane& plane, int64_t groups, const AxisInts& sizes, DType dtype,
                           const std::shared_ptr<const Filters>& filters) {
  const int64_t members = plane.channels / groups;
  const int64_t pixels = std::max<int64_t>(20, kDepthwiseElements / plane.channels);
  const int64_t columns = EvenPart(plane.output[1], 4 * pixels, kDepthwiseColumns);
  const auto tiled = [&](const PlaneKernel& kernel, int64_t scratch_bytes) {
    return Tiled(plane, dtype, sizes, {EvenPart(plane.output[0], pixels / columns), columns}, plane.filters,
                 (1 + members) * plane.kernel[0] * plane.kernel[1], kernel, scratch_bytes);
  };
  if (filters->arithmetic() == Arithmetic::kQuads) {
    const ByteDepthwise conv(plane, members, dtype, filters->packed());
    return tiled(
        [conv, filters](const PlaneTile& tile, const void*, const ThreadScratch& scratch) { conv(tile, scratch); },
        conv.scratch_bytes());
  }
  const Depthwise conv = {plane, dtype, members, filters->packed().storage.data<float>()};
  return tiled(
      [conv, filters](const PlaneTile& tile, const void*, const ThreadScratch&) { ConvolveDepthwise(conv, tile); }, 0);
}

// By the definition, for a tile that holds an infinity or a NaN.
void ConvolvePlainly(const Plane& plane, const Panels& filters, const PlaneTile& tile) {
  const int64_t width = filters.row_bytes / kWordBytes;
  for (int64_t i = 0; i < tile.sizes[0] * tile.sizes[1] * tile.filters; ++i) {
    const int64_t pixel = i / tile.filters;
    const Pair at = {pixel / tile.sizes[1], pixel % tile.sizes[1]};
    const int64_t filter = tile.first_filter + i % tile.filters;
    const float* const weights =
        reinterpret_cast<const float*>(filters.data + filter / width * filters.panel_bytes) + filter % width;
    float sum = tile.bias != nullptr ? tile.bias[filter] : 0;
    for (int64_t tap = 0; tap < 9 && !IsNan(sum); ++tap) {
      const int64_t y = tile.origin[0] + at[0] + tap / 3 - plane.pads[0];
      const int64_t x = tile.origin[1] + at[1] + tap % 3 - plane.pads[1];
      if (y < 0 || y >= plane.input[0] || x < 0 || x >= plane.input[1]) continue;
      const float* const values = tile.floats() + (y * plane.input[1] + x) * plane.channels;
      for (int64_t channel = 0; channel < plane.channels; ++channel) {
        sum += values[channel] * weights[(tap * plane.channels + channel) * width];
      }
    }
    tile.target[at[0] * tile.target_strides[0] + at[1] * tile.target_strides[1] + i % tile.filters] = sum;
  }
}

// The side of the squares that cost least, in products for one channel and filter; 0 for the direct method.
int64_t WinogradSide(const Plane& plane, const Filters& filters) {
  if (plane.kernel != Pair{3, 3} || plane.strides != Pair{1, 1} || plane.dilations != Pair{1, 1}) return 0;
  const Arithmetic arithmetic = filters.arithmetic();
  if (arithmetic == Arithmetic::kFloats && filters.are_whole_numbers()) return 0;
  const int64_t largest_whole_result = 255 * filters.packed().largest_filter;
  // A transform costs about as much as so many channels or filters more.
  constexpr int64_t kTransform = 12;
  int64_t best = 0;
  int64_t least = 9 * plane.output[0] * plane.output[1] * 4 / 5;
  // With VNNI, bytes are multiplied twice as fast as the transforms' int16.
  if (arithmetic == Arithmetic::kQuads) least /= 2;
  for (int64_t side = 2; side <= 4 && largest_whole_result <= INT32_MAX >> Winograd::LostBits(side); side += 2) {
    const int64_t squares = DivideUp(plane.output[0], side) * DivideUp(plane.output[1], side);
    const int64_t products = WinogradPoints(side) * (squares + kSquaresPerTransform);
    const int64_t cost = products + products * kTransform / plane.channels + products * kTransform / plane.filters;
    if (cost < least) std::tie(best, least) = std::pair(side, cost);
  }
  return best;
}

int64_t TileCount(const Plane& plane, Pair tile) {
  return plane.images * DivideUp(plane.output[0], tile[0]) * DivideUp(plane.output[1], tile[1]);
}

Pair WinogradTile(const Plane& plane, int64_t side) {
  const Pair squares = {DivideUp(plane.output[0], side), DivideUp(plane.output[1], side)};
  const int64_t most =
      squares[0] * squares[1] <= 2 * kTileSquares && plane.filters >= 128 ? 2 * kTileSquares : kTileSquares;
  const auto with_width = [&](int64_t across) -> Pair {
    const int64_t down = EvenPart(squares[0], (most + across / 2) / across);
    return {std::min(down * side, plane.output[0]), std::min(across * side, plane.output[1])};
  };
  const int64_t across = EvenPart(squares[1], most);
  // A few tiles are made to share out evenly.
  const int64_t count = TileCount(plane, with_width(across));
  return with_width(count % 2 == 1 && count > 1 && count < 16 ? DivideUp(across, 2) : across);
}

TiledProduct TileWinograd(const Winograd& method, const AxisInts& sizes, const std::shared_ptr<const Filters>& filters,
                          ProductFrame& frame) {
  const Plane& plane = method.plane;
  const Pair tile = WinogradTile(plane, method.side);
  // Each part of the filters transforms the input anew, so there are only as many as share the work out.
  const int64_t tiles = TileCount(plane, tile);
  int64_t parts = 1;
  while ((tiles * parts < 8 && plane.filters / parts >= 256) ||
         (tiles * parts < 4 && tiles * parts % 2 == 1 && plane.filters / parts >= 64)) {
    parts *= 2;
  }
  const int64_t tile_filters =
      EvenPart(plane.filters, DivideUp(plane.filters, parts), CurrentVectorUnit().panel_columns);
  // Many tiles share their filters, if those stay in the cache.
  const int64_t transformed_bytes = method.TransformedBytes();
  const bool are_shared = tiles > 2 && transformed_bytes <= kMostSharedBytes;
  const bool are_per_thread = are_shared && transformed_bytes <= kMostBytesPerThread;
  if (are_shared && !are_per_thread) {
    frame.stagings.push_back(
        {kRight, transformed_bytes, [method](const Operands&, void* to) { method.TransformFilters(to); }});
  }
  ScratchPlan plan;
  plan.Reserve(method.ScratchBytes(tile, tile_filters));
  const int64_t own_at = plan.Reserve(are_per_thread ? transformed_bytes : 0);
  auto kernel = [method, filters, are_per_thread, own_at](const PlaneTile& part, const void* staged,
                                                          const ThreadScratch& scratch) {
    void* const own = Advance(scratch.data(), own_at);
    if (are_per_thread && scratch.is_fresh()) {
      const WorkerLimit alone(1);
      method.TransformFilters(own);
    }
    if (!method.Convolve(are_per_thread ? own : staged, part, scratch.data())) {
      ConvolvePlainly(method.plane, method.filters, part);
    }
  };
  return Tiled(plane, method.dtype, sizes, tile, tile_filters, 3 * plane.channels, std::move(kernel), plan.bytes());
}

TiledProduct TileClipped(const Plane& plane, const AxisInts& sizes, DType dtype,
                         const std::shared_ptr<const Filters>& filters, ProductFrame& frame) {
  PaddedImage image(dtype, Arithmetic::kQuads, {plane.images, plane.input[0] * plane.input[1], plane.channels}, {0, 0});
  if (image.staging) frame.stagings.push_back(*std::move(image.staging));
  const int64_t depth = plane.kernel[0] * plane.kernel[1] * image.pixel_words;
  const AxisInts tile = MatrixTileSizes({plane.output[0], plane.output[1], plane.filters}, depth,
                                        plane.output[0] * plane.output[1], CurrentVectorUnit().panel_columns);
  const auto kernel = [plane, filters, flip = image.flip](PlaneTile part, const void*, const ThreadScratch&) {
    part.zero ^= flip;
    ConvolveClipped(plane, filters->packed().panels, part);
  };
  return Tiled(plane, dtype, sizes, {tile[0], tile[1]}, tile[2], depth, kernel, 0);
}

}  // namespace

std::optional<TiledProduct> TilePlane(const Plane& plane, int64_t groups, const AxisInts& sizes, DType dtype,
                                      const std::shared_ptr<const Filters>& filters, ProductFrame& frame) {
  if (filters->is_depthwise()) return TileDepthwise(plane, groups, sizes, ComputeType(dtype), filters);
  if (groups > 1) return std::nullopt;
  if (const int64_t side = WinogradSide(plane, *filters); side > 0) {
    return TileWinograd({plane, side, ComputeType(dtype), filters->arithmetic(), filters->packed().panels}, sizes,
                        filters, frame);
  }
  if (filters->arithmetic() != Arithmetic::kQuads || !ClipsWindows(plane)) return std::nullopt;
  return TileClipped(plane, sizes, dtype, filters, frame);
}

}  // namespace opexpand::products
