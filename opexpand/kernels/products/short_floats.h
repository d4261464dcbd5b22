// Weights that were trained in 16 bits are still exact in them, whatever type a file gives them. Held so, they take
// half the memory and half the time to read, and products keep their bits.
#pragma once

#include <cstdint>

#include "opexpand/ir/dtype.h"

namespace opexpand::products {

// The 16-bit types that hold all numbers so far exactly.
class ExactTypes {
 public:
  // Of adjacent floats, which need not be aligned.
  void Meet(const void* floats, int64_t count);
  // float32 if there is none.
  DType narrowest() const { return bfloat16_ ? DType::kBFloat16 : float16_ ? DType::kFloat16 : DType::kFloat32; }

 private:
  bool bfloat16_ = true;
  bool float16_ = true;
};

// Into float32 or a 16-bit float. The count is whole vectors.
void StoreFloatsAs(DType stored, const float* floats, int64_t count, void* to);

}  // namespace opexpand::products
