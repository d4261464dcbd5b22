// The one matrix kernel, behind MatMul and Conv.
#pragma once

#include <span>

#include "opexpand/kernels/products/panels.h"

namespace opexpand::products {

// Row i of the left factor is, for each run j, `run_words` words from a + rows[i] + runs[j] on. So it can be the window
// of a convolution.
struct Multiplication {
  Arithmetic arithmetic = Arithmetic::kFloats;
  const std::byte* a = nullptr;
  std::span<const int64_t> rows;
  std::span<const int64_t> runs;
  int64_t run_words = 0;
  int32_t a_zero = 0;  // For kQuads.
  Panels b;
  int64_t columns = 0;
  const void* bias = nullptr;  // One for each column, or null.
  void* c = nullptr;
  int64_t c_row = 0;  // In words.
};

void Multiply(const Multiplication& work);

}  // namespace opexpand::products
