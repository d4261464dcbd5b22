#include "opexpand/kernels/products/plane_tiles.h"

#include <algorithm>

#include "opexpand/kernels/products/depthwise.h"
#include "opexpand/kernels/products/padded_image.h"
#include "opexpand/kernels/products/winograd.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

using Pair = Plane::Pair;
using PlaneKernel = std::function<void(const PlaneTile& tile, const void* staged_filters, void* scratch)>;

constexpr int64_t kDepthwiseElements = int64_t{8} * 1024;
// So many squares are the rows of one matrix product.
constexpr int64_t kTileSquares = 36;
constexpr int64_t kMostSharedBytes = int64_t{10} << 20;
// Transforming filters takes as long as multiplying them by so many squares.
constexpr int64_t kSquaresPerTransform = 5;

TiledProduct Tiled(const Plane& plane, const Ints& sizes, Pair tile_sizes, int64_t tile_filters, int64_t depth,
                   const PlaneKernel& kernel, int64_t scratch_bytes) {
  const size_t last = sizes.size() - 1;
  const bool has_rows = last == 3;
  auto compile = [=](const TileGrid& grid, const Ints& strides) -> TileKernel {
    const Pair target_strides = {strides[last - 2], strides[last - 1]};
    auto run = [=](const Operands& operands, int64_t index, void* target, void* scratch) {
      const Pair origin = {has_rows ? grid.Origin(index, 1) : 0, grid.Origin(index, last - 1)};
      const int64_t first_filter = grid.Origin(index, last);
      kernel({.image = static_cast<const float*>(operands[kLeft]) +
                       grid.Origin(index, 0) * plane.input[0] * plane.input[1] * plane.channels,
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
  return {TileGrid(sizes, has_rows ? Ints{1, tile_sizes[0], tile_sizes[1], tile_filters}
                                   : Ints{1, tile_sizes[1], tile_filters}),
          tile_sizes[0] * tile_sizes[1] * tile_filters * (depth / kProductsPerByte + kWordBytes), std::move(compile)};
}

TiledProduct TileDepthwise(const Plane& plane, const Ints& sizes, const std::shared_ptr<const Filters>& filters) {
  const auto* const weights = filters->packed().storage.data<float>();
  const int64_t pixels = std::max<int64_t>(20, kDepthwiseElements / plane.channels);
  const int64_t columns = EvenPart(plane.output[1], 4 * pixels, kDepthwiseColumns);
  const auto kernel = [plane, filters, weights](const PlaneTile& tile, const void*, void*) {
    ConvolveDepthwise(plane, weights, tile);
  };
  return Tiled(plane, sizes, {EvenPart(plane.output[0], pixels / columns), columns}, plane.filters,
               2 * plane.kernel[0] * plane.kernel[1], kernel, 0);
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
      const float* const values = tile.image + (y * plane.input[1] + x) * plane.channels;
      for (int64_t channel = 0; channel < plane.channels; ++channel) {
        sum += values[channel] * weights[(tap * plane.channels + channel) * width];
      }
    }
    tile.target[at[0] * tile.target_strides[0] + at[1] * tile.target_strides[1] + i % tile.filters] = sum;
  }
}

// The side of the squares that cost least, in products for one channel and filter; 0 for the direct method.
int64_t WinogradSide(const Plane& plane, int64_t largest) {
  // A transform costs about as much as so many channels or filters more.
  constexpr int64_t kTransform = 12;
  int64_t best = 0;
  int64_t least = 9 * plane.output[0] * plane.output[1] * 4 / 5;
  for (int64_t side = 2; side <= largest; side += 2) {
    const int64_t squares = DivideUp(plane.output[0], side) * DivideUp(plane.output[1], side);
    const int64_t products = WinogradPoints(side) * (squares + kSquaresPerTransform);
    const int64_t cost = products + products * kTransform / plane.channels + products * kTransform / plane.filters;
    if (cost < least) std::tie(best, least) = std::pair(side, cost);
  }
  return best;
}

TiledProduct TileWinograd(const Plane& plane, int64_t side, const Ints& sizes,
                          const std::shared_ptr<const Filters>& filters, ProductFrame& frame) {
  const Winograd method = {plane, side, filters->arithmetic(), filters->packed().panels};
  const Pair squares = {DivideUp(plane.output[0], side), DivideUp(plane.output[1], side)};
  const int64_t most =
      squares[0] * squares[1] <= 2 * kTileSquares && plane.filters >= 128 ? 2 * kTileSquares : kTileSquares;
  const int64_t across = EvenPart(squares[1], most);
  const int64_t down = EvenPart(squares[0], (most + across / 2) / across);
  const Pair tile = {std::min(down * side, plane.output[0]), std::min(across * side, plane.output[1])};
  // Each part of the filters transforms the input anew, so there are only as many as share the work out.
  const int64_t tiles = plane.images * DivideUp(squares[0], down) * DivideUp(squares[1], across);
  int64_t parts = 1;
  while ((tiles * parts < 8 && plane.filters / parts >= 256) ||
         (tiles * parts < 4 && tiles * parts % 2 == 1 && plane.filters / parts >= 64)) {
    parts *= 2;
  }
  const int64_t tile_filters =
      EvenPart(plane.filters, DivideUp(plane.filters, parts), CurrentVectorUnit().panel_columns);
  // Many tiles share their filters, if those stay in the cache.
  if (tiles > 2 && method.TransformedBytes() <= kMostSharedBytes) {
    frame.stagings.push_back(
        {kRight, method.TransformedBytes(), [method](const Operands&, void* to) { method.TransformFilters(to); }});
  }
  const auto kernel = [method, filters](const PlaneTile& part, const void* transformed, void* scratch) {
    if (!method.Convolve(transformed, part, scratch)) ConvolvePlainly(method.plane, method.filters, part);
  };
  return Tiled(plane, sizes, tile, tile_filters, 3 * plane.channels, kernel, method.ScratchBytes(tile, tile_filters));
}

}  // namespace

std::optional<TiledProduct> TilePlane(const Plane& plane, int64_t groups, const Ints& sizes, DType dtype,
                                      const std::shared_ptr<const Filters>& filters, ProductFrame& frame) {
  if (filters->is_depthwise()) return TileDepthwise(plane, sizes, filters);
  if (groups > 1 || plane.kernel != Pair{3, 3} || plane.strides != Pair{1, 1} || plane.dilations != Pair{1, 1}) {
    return std::nullopt;
  }
  if (filters->arithmetic() == Arithmetic::kFloats) {
    const int64_t side = filters->are_whole_numbers() ? 0 : WinogradSide(plane, 4);
    return side > 0 ? std::optional(TileWinograd(plane, side, sizes, filters, frame)) : std::nullopt;
  }
  // With VNNI, bytes are multiplied twice as fast as the transforms' int16.
  constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 255 * 255);
  if (filters->arithmetic() != Arithmetic::kPairs || plane.channels > kMostChannels || WinogradSide(plane, 2) == 0) {
    return std::nullopt;
  }
  const PaddedImage image(dtype, Arithmetic::kPairs,
                          {1, plane.images * plane.input[0] * plane.input[1], plane.channels}, {0, 0});
  if (image.staging) frame.stagings.push_back(*image.staging);
  Plane of_words = plane;
  of_words.channels = image.pixel_words;
  return TileWinograd(of_words, 2, sizes, filters, frame);
}

}  // namespace opexpand::products
