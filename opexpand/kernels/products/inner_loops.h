// The innermost loops of products, which are generated where the processor and the system allow that.
#pragma once

#include <array>
#include <memory>

#include "opexpand/kernels/products/depthwise.h"
#include "opexpand/kernels/products/panels.h"
#include "opexpand/kernels/products/rounded.h"

namespace opexpand::products {

// One call of the matrix kernel: a few rows by a few vectors, over a part of the depth.
// With kPairedFloats, a word stands for a step of three: kPairedSteps apart on the left, and in three rows on the
// right. Two terms lie before the words of each row, and two rows of them before the right factor: what its pairs take
// from a sum, and the sum's scale.
struct MatrixPass {
  const std::byte* a;
  const int64_t* rows;
  const int64_t* runs;  // From the one in which the part begins.
  int64_t run_words;
  int64_t skipped;  // Of that run's words.
  int64_t words;
  const std::byte* b;
  int64_t panel_bytes;
  int64_t row_bytes;
  const std::byte* earlier;  // What the sums are added to, if anything.
  int64_t earlier_row;
  std::byte* c;
  int64_t c_row;
  int64_t last_lanes;      // Of the last vector.
  const std::byte* ahead;  // What to fetch meanwhile, and how far to go on in each step.
  int64_t ahead_step;
};

inline constexpr int kMostRows = 6;
inline constexpr int kMostPairedRows = 5;
inline constexpr int kMostVectors = 8;

// One row or two take several panels at once, to have enough sums that don't wait for each other.
constexpr int WideVectors(int64_t rows, int panel_vectors) {
  return rows == 1 ? kMostVectors : rows == 2 ? 2 * panel_vectors : panel_vectors;
}

// One call of the kernel for 4-bit weights: a few rows by a few vectors of one panel, over the whole depth.
struct RoundedPass {
  const int8_t* a;
  const ChunkFactors* factors;
  int64_t depth;
  const std::byte* header;  // Of the first block, and its codes.
  const std::byte* b;
  int64_t block;
  float* c;       // Whole vectors are stored.
  int64_t c_row;  // In bytes.
};

// By two vectors, since each result takes two registers. Half as many rows take a whole panel.
constexpr int MostRoundedRows(int64_t lanes) { return lanes == 16 ? 6 : 3; }

// What that kernel is made for.
struct RoundedTile {
  int rows;
  int vectors;
  int chunk;
  bool has_zeros;
  DType header;
};

inline constexpr int kMostDepthwiseTaps = 7;  // Along an axis.

// One call of the kernel for a depthwise Conv of bytes: a part of one row of results, for all filters.
struct DepthwisePass {
  std::array<const void*, kMostDepthwiseTaps> rows;  // Of the image, or of zero points.
  int64_t channels;                                  // At least a vector's lanes.
  int64_t start;                                     // The first column that is seen, which may be outside.
  int64_t width;
  int64_t results;
  // For each vector of filters, of which the last overlaps the one before: their negated sums, and then a vector for
  // each quad and each column of the kernel. The quads go through the members of one row after another.
  const std::byte* weights;
  void* c;
  int64_t c_pixel;  // In bytes.
  uint32_t zero;    // Unsigned.
  uint32_t zeros;   // The same, in each byte.
};

// What that kernel is made for.
struct DepthwiseForm {
  int rows;
  int columns;
  int stride;  // These two are along a row.
  int dilation;
  int members;
  bool is_signed;

  int quads() const { return (rows * members + 3) / 4; }
};

using DepthwiseLoop = void (*)(const DepthwisePass& pass);
using MatrixLoop = void (*)(const MatrixPass& pass);
using RoundedLoop = void (*)(const RoundedPass& pass);

// Null if there is no generator for it. Each is made once, and stays.
MatrixLoop GeneratedMatrixLoop(int lanes, Arithmetic arithmetic, int rows, int vectors);
RoundedLoop GeneratedRoundedLoop(int lanes, RoundedTile tile);
// The pages of a DepthwiseLoop, for a unit that sums bytes.
std::shared_ptr<const void> GeneratedDepthwiseLoop(int lanes, DepthwiseForm form);

}  // namespace opexpand::products
