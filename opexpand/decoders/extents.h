// Where the entries of an axis lie, once its size is fixed.
//
// A step's sizes follow from two numbers: the rows of the cache that are filled, and the tokens of the chunk that are
// real. An axis that counts the filled rows has room for all rows, and then for the rest. Both parts fill from the
// left:
//
//   entry      0  1  2  3  4  5 | 6  7  8  9      with 6 rows, of which 2 are filled,
//   position   0  1  .  .  .  . | 2  3  4  .      and 3 real tokens in a chunk of 4
//
// An entry that has a position holds what the source has there. Any other may hold anything.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/emitter/emitter.h"

namespace opexpand::decoders {

// past * filled rows + tokens * real tokens + rest. In a size, both factors are 0 or 1.
struct Extent {
  int64_t past = 0;
  int64_t tokens = 0;
  int64_t rest = 0;

  bool varies() const { return past != 0 || tokens != 0; }
  bool operator==(const Extent&) const = default;
};

// The axes that were merged into one, outermost first. It has several only if one of them varies.
using AxisLayout = std::vector<Extent>;
using Layout = std::vector<AxisLayout>;

bool Varies(const AxisLayout& axis);
bool Varies(const Layout& layout);
// Declines if the axis is made of several.
const Extent& Sole(const AxisLayout& axis);

struct StepSizes {
  int64_t length;
  int64_t chunk;
  bool is_first = false;  // The step is only ever run on an empty cache, which it does not read.

  // The host leaves room for a whole chunk.
  Dim past() const { return Dim::Symbol("past", 0, std::max<int64_t>(length - chunk, 1)); }
  Dim tokens() const { return Dim::Symbol("tokens", 1, chunk); }

  Dim DimOf(const Extent& extent) const { return past() * extent.past + tokens() * extent.tokens + extent.rest; }
  Dim DimOf(const AxisLayout& axis) const;
  std::optional<Extent> AsNumber(const Dim& dim) const;
  std::optional<Extent> AsSize(const Dim& dim) const;

  int64_t Room(const Extent& extent) const { return length * extent.past + chunk * extent.tokens + extent.rest; }
  int64_t Room(const AxisLayout& axis) const;
  Ints Room(const Layout& layout) const;
};

// Emits what depends on the two numbers. All are int64.
class Counts {
 public:
  Counts(const StepSizes& sizes, Value cache_length, Value mask)
      : sizes_(sizes), e_(cache_length.emitter()), cache_length_(cache_length), mask_(mask) {}

  Value Number(const Extent& extent);
  Value Size(const AxisLayout& axis);
  // For each entry, its position, and whether it has one.
  Value Positions(const Extent& extent);
  Value InUse(const Extent& extent);
  // The entry of each position. One that the axis lacks gives some entry.
  Value Entries(Value positions, const AxisLayout& axis);
  // x with `fill` in the entries of that axis that are not in use.
  Value Masked(Value x, int64_t axis, const Extent& extent, double fill);

  // Rises with each use of either number.
  int64_t uses() const { return uses_; }

 private:
  Value Filled();
  Value RealTokens();
  Value Counting(int64_t count);

  StepSizes sizes_;
  Emitter& e_;
  Value cache_length_;
  Value mask_;
  int64_t uses_ = 0;
};

}  // namespace opexpand::decoders
