// How an attention's cache holds its keys or values: as they are, as int8, or as two 4-bit codes in a byte.
#pragma once

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// A cache is updated in fields: floats that hold one element's stored bits as a whole number, so that old tokens keep
// theirs.
class CacheCoding {
 public:
  // `mode` is NONE, PER_TENSOR or PER_CHANNEL. `stated_bits` is 0 if the cache's type decides.
  CacheCoding(const std::string& mode, int64_t stated_bits, Value past, Value scale, DType real);

  Value Unpacked(Value cache) const;
  Value Packed(Value fields) const;
  Value Encoded(Value real) const;
  Value Decoded(Value fields) const;

 private:
  int zero() const { return bits_ == 4 ? 8 : 0; }

  DType real_;
  int64_t bits_ = 0;  // Or 0, for floats.
  Value scale_;
};

}  // namespace opexpand::inline internal
