// The two 16-bit floats, as storage types. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace opexpand {

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7FFFFFFF;
    uint32_t result = 0x7C00;  // Infinity, from 65520 up.
    if (magnitude > 0x7F800000) {
      result = 0x7E00;
    } else if (magnitude < 0x38800000) {
      // Subnormal: floats near 0.5 are 2^-24 apart, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
    } else if (magnitude < 0x477FF000) {
      result = (magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000));
  }

  operator float() const {
    const uint32_t shifted = static_cast<uint32_t>(bits & 0x7FFF) << 13;
    const uint32_t magnitude = (bits & 0x7C00) == 0x7C00
                                   ? shifted | 0x7F800000
                                   : std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
    return std::bit_cast<float>(magnitude | (static_cast<uint32_t>(bits & 0x8000) << 16));
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(is_nan ? (word >> 16) | 0x40 : (word + 0x7FFF + ((word >> 16) & 1)) >> 16);
  }

  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace opexpand
