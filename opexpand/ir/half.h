// The two 16-bit floats, as storage types. Narrowing rounds to nearest, ties to even.
#pragma once

#include <cstdint>

namespace opexpand {

// The conversions are Highway's. They are out of line, so that a user needs neither it nor a compiler with these types.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value);
  operator float() const;
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value);
  operator float() const;
};

}  // namespace opexpand
