#include "opexpand/rules/unit_steps.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

// Many backends hold every tensor as an image, so this works on axis 2 of [1, before, axis, after].
constexpr int64_t kAxis = 2;

// Reversing each digit of an index reverses the index, so the nodes grow with the logarithm of the size.
Value Reversed(Value x) {
  constexpr int64_t kLargestBase = 7;
  Emitter& e = x.emitter();
  const int64_t size = x.static_size(kAxis);
  if (size < 2) return x;
  int64_t base = 2;
  while (base <= kLargestBase && size % base != 0) ++base;
  if (base > kLargestBase)
    return e.Concat({e.Slice(x, kAxis, size - 1), Reversed(e.Slice(x, kAxis, 0, size - 1))}, kAxis);
  const Value within = Reversed(e.Reshape(x, {1, x.size(1) * base, size / base, x.size(3)}));
  const Value blocks = e.Reshape(within, {1, x.size(1), base, x.size(3) * (size / base)});
  Values parts;
  for (int64_t block = base; block > 0; --block) parts.push_back(e.Slice(blocks, kAxis, block - 1, block));
  return e.Reshape(e.Concat(parts, kAxis), e.ShapeOf(x));
}

// One element of each of `count` blocks of `step`.
Value Spaced(Value x, const SliceRange& range) {
  Emitter& e = x.emitter();
  const auto [start, step, count] = range;
  if (step == 1 || count == 1) return e.Slice(x, kAxis, start, start + count);
  const int64_t spare = x.static_size(kAxis) - count * step;
  if (spare < 0) {
    return e.Concat({Spaced(x, {start, step, count - 1}), Spaced(x, {start + (count - 1) * step, 1, 1})}, kAxis);
  }
  const int64_t begin = std::min(start, spare);
  const Value blocks =
      e.Reshape(e.Slice(x, kAxis, begin, begin + count * step), {1, x.size(1) * count, step, x.size(3)});
  return e.Reshape(e.Slice(blocks, kAxis, start - begin, start - begin + 1), {1, x.size(1), count, x.size(3)});
}

}  // namespace

Value InUnitSteps(Value x, int64_t axis, const SliceRange& range) {
  Emitter& e = x.emitter();
  const auto [start, step, count] = range;
  if (step == 1) return e.Slice(x, axis, start, start + count);
  const Value image = e.Reshape(x, {1, e.SizeOf(x, 0, axis), x.static_size(axis), e.SizeOf(x, axis + 1)});
  const Value taken =
      step > 0 ? Spaced(image, range) : Reversed(Spaced(image, {start + (count - 1) * step, -step, count}));
  return e.Reshape(taken, {e.ShapeOf(x, 0, axis), count, e.ShapeOf(x, axis + 1)});
}

}  // namespace opexpand::inline internal
