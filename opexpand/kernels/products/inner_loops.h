// The innermost loops of products, which are generated where the processor and the system allow that.
#pragma once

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

using MatrixLoop = void (*)(const MatrixPass& pass);
using RoundedLoop = void (*)(const RoundedPass& pass);

// Null if there is no generator for it. Each is made once, and stays.
MatrixLoop GeneratedMatrixLoop(int lanes, Arithmetic arithmetic, int rows, int vectors);
RoundedLoop GeneratedRoundedLoop(int lanes, RoundedTile tile);

}  // namespace opexpand::products
