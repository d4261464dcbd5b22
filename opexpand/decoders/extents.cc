#include "opexpand/decoders/extents.h"

#include <algorithm>

#include "opexpand/emitter/helpers.h"

namespace opexpand::decoders {

bool Varies(const AxisLayout& axis) { return std::ranges::any_of(axis, &Extent::varies); }

bool Varies(const Layout& layout) {
  return std::ranges::any_of(layout, [](const AxisLayout& axis) { return Varies(axis); });
}

const Extent& Sole(const AxisLayout& axis) {
  if (axis.size() != 1) Decline("it works along an axis into which the tokens were merged with another");
  return axis[0];
}

Dim StepSizes::DimOf(const AxisLayout& axis) const {
  Dim size = 1;
  for (const Extent& factor : axis) size = size * DimOf(factor);
  return size;
}

std::optional<Extent> StepSizes::AsNumber(const Dim& dim) const {
  if (dim.is_static()) return Extent{.rest = dim.size()};
  if (dim.formula().empty()) return std::nullopt;
  for (const int64_t rows : {0, 1, -1}) {
    for (const int64_t real : {0, 1, -1}) {
      const Dim rest = dim - DimOf(Extent{rows, real});
      if (rest.is_static()) return Extent{rows, real, rest.size()};
    }
  }
  return std::nullopt;
}

std::optional<Extent> StepSizes::AsSize(const Dim& dim) const {
  const std::optional<Extent> extent = AsNumber(dim);
  const bool is_size = extent && extent->past >= 0 && extent->tokens >= 0 && extent->tokens + extent->rest >= 0;
  return is_size ? extent : std::nullopt;
}

int64_t StepSizes::Room(const AxisLayout& axis) const {
  int64_t room = 1;
  for (const Extent& factor : axis) room *= Room(factor);
  return room;
}

Ints StepSizes::Room(const Layout& layout) const {
  Ints sizes;
  for (const AxisLayout& axis : layout) sizes.push_back(Room(axis));
  return sizes;
}

Value Counts::Filled() {
  ++uses_;
  return e_.Reshape(cache_length_, {});
}

// Up to the last that any row of the batch has.
Value Counts::RealTokens() {
  ++uses_;
  const Value flags = e_.Cast(e_.Slice(mask_, 1, sizes_.length), DType::kInt64);
  return e_.ReduceMax(flags * (Counting(sizes_.chunk) + 1), {0, 1}, false);
}

Value Counts::Counting(int64_t count) { return e_.List(AxisRange(0, count)); }

Value Counts::Number(const Extent& extent) {
  Value number = e_.Cast(extent.rest, DType::kInt64);
  if (extent.past != 0) number = Filled() * extent.past + number;
  if (extent.tokens != 0) number = RealTokens() * extent.tokens + number;
  return number;
}

Value Counts::Size(const AxisLayout& axis) {
  Value size = e_.Cast(1, DType::kInt64);
  for (const Extent& factor : axis) size = size * Number(factor);
  return size;
}

Value Counts::Positions(const Extent& extent) {
  const int64_t rest = sizes_.Room(Extent{0, extent.tokens, extent.rest});
  if (extent.past == 0) return Counting(rest);
  return rest == 0 ? Counting(sizes_.length) : e_.Concat({Counting(sizes_.length), Counting(rest) + Filled()}, 0);
}

// One comparison, since NPUs handle few ops on bools.
Value Counts::InUse(const Extent& extent) {
  const Extent rest = {0, extent.tokens, extent.rest};
  Values margins;
  if (extent.past != 0) margins.push_back(Filled() - Counting(sizes_.length));
  if (sizes_.Room(rest) > 0) margins.push_back(Number(rest) - Counting(sizes_.Room(rest)));
  return e_.Concat(margins, 0) > 0;
}

Value Counts::Entries(Value positions, const AxisLayout& axis) {
  if (axis.size() > 1) {
    const AxisLayout outer(axis.begin(), axis.end() - 1);
    const Value size = e_.Max(Number(axis.back()), 1);
    const Value quotient = positions / size;
    return Entries(quotient, outer) * sizes_.Room(axis.back()) + Entries(positions - quotient * size, {axis.back()});
  }
  if (axis[0].past != 0) positions = e_.Where(positions < Filled(), positions, positions + (sizes_.length - Filled()));
  return e_.Min(e_.Max(positions, 0), sizes_.Room(axis[0]) - 1);
}

Value Counts::Masked(Value x, int64_t axis, const Extent& extent, double fill) {
  if (!extent.varies()) return x;
  const Operand filler = IsFloat(x.dtype()) ? Operand(fill) : Operand(static_cast<int64_t>(fill));
  return Select(AppendAxes(InUse(extent), x.rank() - 1 - NormalizeAxis(axis, x.rank())), x, filler);
}

}  // namespace opexpand::decoders
