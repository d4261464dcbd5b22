// The x86-64 code of the products' innermost loops. It runs at any address, in System V's convention.
#pragma once

#include <string>

#include "opexpand/kernels/products/inner_loops.h"

namespace opexpand::products {

// All that the generators know of an instruction set.
struct X86Unit {
  enum ByteSums { kNone, kVex, kEvex };  // AVX-VNNI, or AVX-512's.

  int lanes;
  ByteSums byte_sums;
  bool adds_beside_products = false;

  int panel_vectors() const { return lanes == 16 ? 4 : 2; }
  int vector_bytes() const { return lanes * static_cast<int>(kWordBytes); }
};

// Of this processor, for AVX2's 8 lanes or AVX-512's 16.
X86Unit UnitOf(int lanes);

// Empty if the unit lacks the instruction, or no product has tiles of that size.
std::string AssembleMatrixLoop(X86Unit unit, Arithmetic arithmetic, int rows, int vectors);
std::string AssembleRoundedLoop(X86Unit unit, RoundedTile tile);
std::string AssembleDepthwiseLoop(X86Unit unit, DepthwiseForm form);

}  // namespace opexpand::products
