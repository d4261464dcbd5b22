// Ops that read an image at computed positions: GridSample and its grids, and the pools over regions of interest.
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/interpolation.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// Mirrors a pixel's position into [0, size), about the centres of the outer pixels or about their edges.
Value Reflect(Emitter& e, Value position, Value size, bool about_centres) {
  const Value period = about_centres ? e.Max(2 * size - 2, 1) : 2 * size;
  const Value phase = position - e.Floor(position / period) * period;
  return e.Min(phase, (about_centres ? period : period - 1) - phase);
}

Taps GridTaps(Emitter& e, const Op& op, Value coordinate, Value size) {
  const std::string_view mode = Choice(op, "mode", {"linear", "nearest", "cubic"});
  const std::string_view padding = Choice(op, "padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = op.Flag("align_corners");
  Value position = aligned ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  // Further out nothing changes, and an infinite position would have no fraction.
  if (padding != "reflection") position = e.Min(e.Max(position, -3), size + 2);
  Taps taps = mode == "nearest"  ? Taps{{e.Round(position), {}}}
              : mode == "linear" ? LinearTaps(position)
                                 : CubicTaps(position, -0.75);
  for (Tap& tap : taps) {
    if (padding == "border") tap.position = e.Min(e.Max(tap.position, 0), size - 1);
    if (padding == "reflection") tap.position = Reflect(e, tap.position, size, aligned);
  }
  return taps;
}

Values GridSample(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t rank = SpatialRank(x);
  const Value grid = e.Cast(InputOfRank(op, 1, rank + 2), RealType(x));
  if (!grid.dim(-1).MayBe(rank)) ThrowInvalid("grid has shape {}, but needs {} coordinates", grid.shape(), rank);
  std::vector<Taps> taps;
  taps.reserve(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {  // The grid lists the last axis first.
    taps.push_back(GridTaps(e, op, e.Gather(grid, rank - 1 - axis, -1), e.CastLike(x.size(axis + 2), grid)));
  }
  const Value pixels = op.String("mode") == "nearest" ? x : e.CastLike(x, grid);
  return e.CastLike(e.MoveAxis(Interpolate(pixels, AlongAxis(Iota(e, x.size(0)), 0, rank + 1), taps), -1, 1), x);
}

// grid[n, ..., y, x] = theta[n] (x, y, ..., 1), summed one column of theta at a time.
Values AffineGrid(Emitter& e, const Op& op) {
  const Value theta = InputOfRank(op, 0, 3);
  const Value sizes = AtLeast(InputOfRank(op, 1, 1), 0, "a size");
  const int64_t rank = sizes.dim(0).is_static() ? sizes.static_size(0) - 2 : theta.static_size(1);
  if (rank != 2 && rank != 3) ThrowInvalid("the grid has {} spatial axes, not 2 or 3", rank);
  if (const std::optional<Dims>& known = sizes.abstract().elements;
      known && !MayBeEqual(known->front(), theta.dim(0))) {
    ThrowInvalid("size asks for a batch of {}, but theta has shape {}", known->front(), theta.shape());
  }
  const auto column = [&](int64_t index) { return e.Unsqueeze(e.Gather(theta, index, 2), AxisRange(1, rank + 1)); };
  Value grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value count = e.Gather(sizes, axis + 2);
    const Value size = e.CastLike(count, theta);
    const Value span = op.Flag("align_corners") ? e.Max(size - 1, 1) : size;
    const Value coordinate = (2 * Ramp(e, count, theta.dtype()) + 1 - size) / span;
    grid = grid + AlongAxis(coordinate, axis + 1, rank + 2) * column(rank - 1 - axis);
  }
  return grid;
}

// The pools lay their samples out as [region, bin row * sample row, bin column * sample column, channel].
Value OverBins(Emitter& e, Value per_sample, int64_t axis) {
  return e.Unsqueeze(e.MergeAxes(per_sample, 1), {axis == 0 ? 2 : 1});
}

// Reduces the samples of each bin, and gives [region, channel, bin row, bin column].
Value ReduceBins(Emitter& e, std::string_view reduction, Value y, const Ints& bins, const Values& samples) {
  for (int64_t axis = 0; axis < 2; ++axis) {
    y = e.Reduce(reduction, e.ReshapeAxes(y, axis + 1, axis + 2, {bins[axis], samples[axis]}), {axis + 2}, false);
  }
  return e.MoveAxis(y, -1, 1);
}

// The image that each region names. One that the batch lacks must fail, and not count from the end or overflow.
Value ImageIndices(Emitter& e, Value named, Value x) {
  const Value images = e.Cast(named, DType::kInt64);
  return e.Where(IsInside(images, x.size(0)), images, x.size(0));
}

// The most samples that any bin takes along an axis, and at least one.
Value MostSamples(Emitter& e, Value counts) {
  return e.Cast(e.ReduceMax(e.Pad(e.MergeAxes(counts, 0), 0, 0, 1, 1), {0}, false), DType::kInt64);
}

Values RoiAlign(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 4);
  const bool average = Choice(op, "mode", {"avg", "max"}) == "avg";
  const bool shifted =
      Choice(op, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value corners = e.Unsqueeze(InputOfRank(op, 1, 2) * op.Float("spatial_scale") - (shifted ? 0.5 : 0), {2, 3});
  const Ints bins = {Positive(op, "output_height"), Positive(op, "output_width")};
  const int64_t ratio = op.Int("sampling_ratio");
  std::vector<Taps> taps;
  Values samples;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Value begin = e.Gather(corners, 1 - axis, 1);
    const Value length = e.Gather(corners, 3 - axis, 1) - begin;
    const Value bin = (shifted ? length : e.Max(length, 1)) / bins[axis];
    const Value count = ratio > 0 ? e.CastLike(ratio, x) : e.Ceil(bin);
    samples.push_back(ratio > 0 ? e.Cast(ratio, DType::kInt64) : MostSamples(e, count));
    // A bin with fewer samples than the most repeats its last one, which counts for nothing in an average.
    const Value sample = Ramp(e, samples[axis], x.dtype());
    const Value position = begin + e.Unsqueeze(Ramp(e, bins[axis], x.dtype()), {1}) * bin +
                           (e.Min(sample, count - 1) + 0.5) * bin / e.Max(count, 1);
    const Value size = e.CastLike(x.size(axis + 2), x);
    const Value counts = position >= -1 && position <= size && (average ? sample < count : count > 0);
    const Value share = OverBins(e, average ? e.CastLike(counts, x) / e.Max(count, 1) : e.CastLike(counts, x), axis);
    taps.push_back(LinearTaps(OverBins(e, e.Where(counts, e.Min(e.Max(position, 0), size - 1), size), axis)));
    for (Tap& tap : taps.back()) tap.weight = tap.weight * share;
  }
  // As in ONNX's reference, "max" is over the four weighted pixels of a sample, not over their sum.
  const Values pixels = WeightedPixels(x, AlongAxis(ImageIndices(e, InputOfRank(op, 2, 1), x), 0, 3), taps);
  return ReduceBins(e, average ? "ReduceSum" : "ReduceMax", e.Emit(average ? "Sum" : "Max", pixels), bins, samples);
}

Values MaxRoiPool(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 4);
  const Value regions = e.Unsqueeze(InputOfRank(op, 1, 2), {2, 3});
  const Ints& bins = op.IntList("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    ThrowInvalid("pooled_shape is [{}], not a height and a width", Join(bins, ","));
  }
  const Value scaled = regions * op.Float("spatial_scale");
  const Value corners = e.Where(scaled < 0, e.Ceil(scaled - 0.5), e.Floor(scaled + 0.5));
  std::vector<Taps> taps;
  Values samples;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Value size = e.CastLike(x.size(axis + 2), x);
    const Value origin = e.Gather(corners, 2 - axis, 1);
    const Value bin = e.Max(e.Gather(corners, 4 - axis, 1) - origin + 1, 1) / bins[axis];
    const Value index = e.Unsqueeze(Ramp(e, bins[axis], x.dtype()), {1});
    const Value begin = e.Max(e.Floor(index * bin) + origin, 0);
    const Value end = e.Min(e.Ceil((index + 1) * bin) + origin, size);
    samples.push_back(MostSamples(e, end - begin));
    // A short bin repeats its last pixel. An empty one lies outside the image, and so reads 0.
    const Value position = e.Where(begin < end, e.Min(begin + Ramp(e, samples[axis], x.dtype()), end - 1), size);
    taps.push_back({{OverBins(e, position, axis), {}}});
  }
  return ReduceBins(e, "ReduceMax", Interpolate(x, ImageIndices(e, e.Gather(regions, 0, 1), x), taps), bins, samples);
}

}  // namespace

void AddSamplingRules(RuleRegistry& rules) {
  rules.Add("GridSample", "gather", GridSample)
      .ComputeInFloat32()
      .Sample("(T[n,2,4,5] x, float[n,3,2,2] grid) => (y) { y = GridSample(x, grid) }")
      .Sample(R"((T[1,2,4,5] x, float[1,3,4,2] grid) => (y) {
        y = GridSample<mode = "cubic", padding_mode = "reflection", align_corners = 1>(x, grid) })")
      .Sample(R"((T[2,2,3,4,5] x, float[2,2,3,2,3] grid) => (y) {
        y = GridSample<mode = "nearest", padding_mode = "border">(x, grid) })");
  rules.Add("AffineGrid", "broadcast", AffineGrid)
      .ComputeInFloat32()
      .Sample("(T[2,2,3] theta) => (y) <int64[4] size = {2,1,3,4}> { y = AffineGrid(theta, size) }")
      .Sample("(T[1,3,4] t) => (y) <int64[5] size = {1,1,2,3,4}> { y = AffineGrid<align_corners = 1>(t, size) }");
  rules.Add("RoiAlign", "gather", RoiAlign)
      .ComputeInFloat32()
      .Sample(R"(# rois = [[0, 1, 6.5, 5], [-3, 2, 2.5, 9]]
        # opset = 21
        (T[2,3,6,7] x, T[2,4] rois) => (y) <int64[2] batch = {1,0}> {
        y = RoiAlign<output_height = 2, output_width = 3>(x, rois, batch) })")
      .Sample(R"(# rois = [[0, 2, 12, 9]]
        # opset = 21
        (T[1,3,6,7] x, T[1,4] rois) => (y) <int64[1] batch = {0}> {
        y = RoiAlign<mode = "max", sampling_ratio = 2, spatial_scale = 0.5, output_width = 2>(x, rois, batch) })");
  rules.Add("MaxRoiPool", "gather", MaxRoiPool)
      .ComputeInFloat32()
      .Sample(R"(# rois = [[1, 0, 1, 6, 5], [0, -3, 2, 2.5, 12]]
        # opset = 21
        (T[2,3,6,7] x, T[2,5] rois) => (y) { y = MaxRoiPool<pooled_shape = [3,2]>(x, rois) })");
}

}  // namespace opexpand::inline internal
