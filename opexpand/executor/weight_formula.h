// Reads how a product's constant right factor is computed, whichever rule has spelt that.
#pragma once

#include "opexpand/executor/constant_values.h"
#include "opexpand/kernels/products/packing.h"

namespace opexpand::inline internal {

// The factor as a matrix. A Conv's weights lie column by column.
struct WeightShape {
  int64_t depth;
  int64_t columns;
  bool by_columns;
};

// As float32. Transposes and slices at the end of its formula become strides.
products::StridedMatrix ReadFloats(const ConstantValues& constants, ValueId weights, WeightShape shape);

// If it is (codes - zeros) * scales + offsets, of which the last three may be left out, and are the same within blocks
// along the depth. The codes may be computed in any way, but must be whole numbers in a range of 256, or 16 values.
std::optional<products::CodedMatrix> ReadCodes(const ConstantValues& constants, ValueId weights, WeightShape shape,
                                               bool needs_scales);

}  // namespace opexpand::inline internal
