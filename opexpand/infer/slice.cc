#include "opexpand/infer/slice.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

// The index counted from the front, then clamped to [first, last].
Dim Position(const Dim& index, const Dim& size, const Dim& first, const Dim& last) {
  if (index.min() > limits::kElements) return last;
  if (index.max() < -limits::kElements) return first;
  if (index.min() < 0 && index.max() >= 0) return Dim::Between(first.min(), last.max());
  // size + index is below the size, though intervals alone can't show it.
  return index.min() >= 0 ? Min(index, last) : Max(index + size, first);
}

}  // namespace

SliceRange ResolveSlice(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (step == 0) ThrowInvalid("a step is 0");
  if (size == 0) return {};
  step = std::clamp(step, -size, size);
  if (start < 0) start += size;
  if (end < 0) end += size;
  start = std::clamp<int64_t>(start, 0, step > 0 ? size : size - 1);
  end = step > 0 ? std::clamp<int64_t>(end, 0, size) : std::clamp<int64_t>(end, -1, size - 1);
  const int64_t distance = step > 0 ? end - start : start - end;
  if (distance <= 0) return {};
  const int64_t count = (distance - 1) / std::abs(step) + 1;
  return {start, count == 1 ? 1 : step, count};
}

std::vector<SliceRange> ResolveSlices(const Ints& sizes, const Ints& starts, const Ints& ends, const Ints& axes,
                                      const Ints& steps) {
  const size_t count = starts.size();
  if (ends.size() != count || (!axes.empty() && axes.size() != count) || (!steps.empty() && steps.size() != count)) {
    ThrowInvalid("starts, ends, axes and steps differ in length: {}, {}, {} and {}", count, ends.size(), axes.size(),
                 steps.size());
  }
  std::vector<SliceRange> ranges(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) ranges[axis].count = sizes[axis];
  const Ints sliced = NormalizeAxes(axes.empty() ? AxisRange(0, count) : axes, std::ssize(sizes));
  for (size_t i = 0; i < count; ++i) {
    ranges[sliced[i]] = ResolveSlice(sizes[sliced[i]], starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  }
  return ranges;
}

Dim SlicedSize(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (!step.is_static()) return Dim::Between(0, size.max());
  const auto count_at = [&](int64_t fixed) { return ResolveSlice(fixed, start.min(), end.min(), step.min()).count; };
  const bool fixed_ends = start.is_static() && end.is_static();
  if (step.Is(0) || (fixed_ends && size.is_static())) return count_at(size.min());

  const bool forward = step.min() > 0;
  const int64_t stride = std::abs(std::clamp(step.min(), -limits::kElements, limits::kElements));
  // Backwards, both positions are taken one higher, so that they too lie in [0, size].
  const auto behind = [&](const Dim& index, const Dim& first) {
    if (index.Is(-1) || index.min() > limits::kElements) return size;
    if (index.min() < 0 && index.max() >= -1) return Dim::Between(0, size.max());
    return Position(index.max() < -limits::kElements ? index : index + 1, size, first, size);
  };
  const Dim low = forward ? Position(start, size, 0, size) : behind(end, 0);
  const Dim high = forward ? Position(end, size, 0, size) : behind(start, Min(size, 1));
  Dim distance = ProvablyEqual(low, high) ? Dim(0) : Max(high - low, 0).Clamped(0, size.max());
  // Two indices from the same end are at most their difference apart.
  const Dim& from = forward ? start : end;
  const Dim& to = forward ? end : start;
  if ((from.min() >= 0 && to.min() >= 0) || (forward && from.max() < 0 && to.max() < 0)) {
    distance = distance.Clamped(0, std::max<int64_t>((to - from).max(), 0));
  } else if (forward && from.max() < 0 && from.min() > -limits::kElements) {
    distance = distance.Clamped(0, -from.min());
  }
  return CeilDiv(distance, stride).Clamped(0, size.max());
}

}  // namespace opexpand::inline internal
