#include "opexpand/ir/half.h"

#include <cmath>

// The compiler's own conversions are in a libgcc that is newer than the wheel may ask for.
#define HWY_HAVE_SCALAR_F16_OPERATORS 0
#include <hwy/base.h>

namespace opexpand {

Float16::Float16(float value) : bits(hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(value))) {
  if (std::isnan(value)) bits &= 0xFE00;  // The usual NaN, where Highway's has all bits set.
}
Float16::operator float() const { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }

BFloat16::BFloat16(float value) : bits(hwy::BitCastScalar<uint16_t>(hwy::BF16FromF32(value))) {}
BFloat16::operator float() const { return hwy::F32FromBF16(hwy::BitCastScalar<hwy::bfloat16_t>(bits)); }

}  // namespace opexpand
