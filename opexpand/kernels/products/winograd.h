// Winograd's method for 3 x 3 filters: a square of 2 x 2 or 4 x 4 results takes 16 or 36 products, not 36 or 144.
#pragma once

#include "opexpand/kernels/products/panels.h"
#include "opexpand/kernels/products/plane.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {

constexpr int64_t WinogradPoints(int64_t side) { return (side + 2) * (side + 2); }

// For each point, a matrix with a row for each square. They lie a line further apart than they need, to spread them
// over the cache's sets.
struct PointMatrices {
  PointMatrices(int64_t squares, int64_t columns) : row(RoundUp(columns, 16)), stride((squares * row) | 16) {}

  int64_t row;
  int64_t stride;
};

// From one panel of filters, with a row for each channel and tap, to a panel for each point, `point_stride` apart.
void TransformFilters(int64_t side, const float* rows, int64_t channels, float* to, int64_t point_stride);

// The same from a panel of bytes for kPairs, to words of two int16, for a side of 2.
void TransformByteFilters(const std::byte* panel, int64_t quads, float* to, int64_t point_stride);

int64_t WinogradScratchBytes(const Plane& plane, int64_t side, Plane::Pair tile_sizes, int64_t tile_filters);

// The tile starts at a whole square and a whole panel. Returns false if a result is not finite: the transforms spread
// an infinity over its square, as NaN, so that tile must be computed in another way. With kPairs, a channel is a word
// of two int16, and the results are exact if four times each fits int32.
bool ConvolveByWinograd(const Plane& plane, int64_t side, Arithmetic arithmetic, const Panels& filters,
                        const PlaneTile& tile, void* scratch);

}  // namespace opexpand::products
