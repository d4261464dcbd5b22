// Weights that are held as codes, and multiplied as floats.
#pragma once

#include "opexpand/kernels/products/multiply.h"

namespace opexpand::products {

// Whole blocks of one panel, from word `first` on, into a panel of floats.
void DecodeBlocks(const std::byte* panel, const CodeFormat& format, int64_t first, int64_t words, std::byte* to);

// Whether it has too few rows to repay storing what is decoded, and the codes suit the next function.
bool IsForCodesInRegisters(const Multiplication& work);
void MultiplyByCodesInRegisters(const Multiplication& work);

}  // namespace opexpand::products
