#include "opexpand/rules/interpolation.h"

#include "opexpand/rules/coordinates.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kMostPixelsPerSample = 4096;

Value CubicWithinOne(Value d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
Value CubicWithinTwo(Value d, double a) { return (((d - 5) * d + 8) * d - 4) * a; }

}  // namespace

Value CubicWeight(Value distance, double a) {
  Emitter& e = distance.emitter();
  const Value d = e.Min(e.Abs(distance), 2);
  return e.Where(d < 1, CubicWithinOne(d, a), CubicWithinTwo(d, a));
}

Taps LinearTaps(Value position) {
  const Value left = position.emitter().Floor(position);
  const Value fraction = position - left;
  return {{left, 1 - fraction}, {left + 1, fraction}};
}

Taps CubicTaps(Value position, double a) {
  const Value left = position.emitter().Floor(position);
  const Value fraction = position - left;
  return {{left - 1, CubicWithinTwo(1 + fraction, a)},
          {left, CubicWithinOne(fraction, a)},
          {left + 1, CubicWithinOne(1 - fraction, a)},
          {left + 2, CubicWithinTwo(2 - fraction, a)}};
}

Values WeightedPixels(Value image, Value batch, const std::vector<Taps>& axes) {
  Emitter& e = image.emitter();
  // Positions outside read a zero that is put after each axis; a weight of 0 would turn an infinite pixel into NaN.
  Ints pads(2 * image.rank(), 0);
  for (const int64_t axis : AxesFrom(2, image)) pads[image.rank() + axis] = 1;
  const Value table = e.MergeAxes(e.MoveAxis(e.Emit("Pad", {image, e.List(pads)}), 1, -1), 0, image.rank() - 1);

  Taps corners = {{e.Cast(batch, DType::kInt64), {}}};  // Their positions are rows of the table.
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (corners.size() > kMostPixelsPerSample) Decline("a sample in {} axes reads too many pixels", axes.size());
    const Value size = image.size(axis + 2);
    Taps next;
    for (const auto& [position, weight] : axes[axis]) {
      const Value end = e.CastLike(size, position);
      const Value index = e.Cast(e.Where(IsInside(position, end), position, end), DType::kInt64);
      for (const Tap& corner : corners) {
        next.push_back(
            {corner.position * (size + 1) + index, corner.weight.present() ? corner.weight * weight : weight});
      }
    }
    corners = std::move(next);
  }
  Values pixels;
  for (const auto& [row, weight] : corners) {
    const Value pixel = e.Gather(table, row);
    pixels.push_back(weight.present() ? pixel * e.Unsqueeze(weight, {-1}) : pixel);
  }
  return pixels;
}

Value Interpolate(Value image, Value batch, const std::vector<Taps>& axes) {
  const Values pixels = WeightedPixels(image, batch, axes);
  return pixels.size() == 1 ? pixels[0] : image.emitter().Emit("Sum", pixels);
}

}  // namespace opexpand::inline internal
