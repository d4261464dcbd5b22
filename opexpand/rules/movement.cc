// Ops that cut, pad and rearrange a tensor.
#include <algorithm>
#include <numeric>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/axis_formulas.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// 0. A run fails if sizes that come from its data are negative or don't add up, which slices would overlook.
Value StartOfFirstPart(Emitter& e, const Op& op) {
  if (!op.Has(1) || op.Input(1).abstract().elements) return e.Cast(0, DType::kInt64);
  const Value total = op.Input(0).size(op.Int("axis"));
  const Value sizes = e.Where(IsInside(op.Input(1), total + 1), op.Input(1), total + 1);
  return e.Gather(e.List({0}), e.Abs(e.ReduceSum(sizes, {0}, false) - total));
}

// Slices would overlook a dynamic size that the parts don't add up to. A Reshape fails on it, as the op does.
Value OfWholeParts(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const auto count = static_cast<int64_t>(op.output_count());
  const bool is_listed = op.Has(1);
  const Dims lengths = is_listed ? op.Input(1).abstract().elements.value_or(Dims()) : Dims();
  if (!x.shape().has_rank() || (is_listed ? lengths.empty() : op.HasAttr("num_outputs"))) return x;
  const int64_t axis = NormalizeAxis(op.Int("axis"), x.rank());
  const Dim known =
      is_listed ? std::reduce(lengths.begin(), lengths.end(), Dim(0)) : FloorDiv(x.dim(axis), count) * count;
  if (ProvablyEqual(known, x.dim(axis))) return x;
  IntList sizes = Ints(x.rank(), 0);  // Each copies.
  sizes.items[axis] = known.is_static() ? Operand(known.size())
                      : is_listed       ? e.ReduceSum(op.Input(1), {0})
                                        : (x.size(axis) + (count - 1)) / count * count;
  return e.Emit("Reshape", {x, e.List(sizes)});
}

Values Split(Emitter& e, const Op& op) {
  const Value x = OfWholeParts(e, op);
  const int64_t axis = op.Int("axis");
  const auto count = static_cast<int64_t>(op.output_count());

  Values parts;
  Value begin = StartOfFirstPart(e, op);
  for (int64_t i = 0; i < count; ++i) {
    const Value length = op.Has(1) ? e.Gather(op.Input(1), i) : (x.size(axis) + (count - 1)) / count;

    parts.push_back(e.Slice(x, axis, begin, begin + length));
    begin = begin + length;
  }

  return parts;
}

// Before opset 18 the parts must be equal, or their sizes listed.
Values SplitByListedSizes(Emitter& e, const Op& op) {
  if (op.Has(1)) Decline("it lists its sizes already");
  Values sizes;
  for (const Value part : Split(e, op)) sizes.push_back(part.size(op.Int("axis")));
  return e.EmitMany("Split", {op.Input(0), e.List(sizes)}, {{"axis", op.Int("axis")}}, op.output_count());
}

constexpr int64_t kLargestBlock = int64_t{1} << 24;

Value BlocksAlong(Value x, int64_t axis, int64_t block) {
  if (x.dim(axis).is_static() && x.static_size(axis) % block != 0) {
    ThrowInvalid("axis {} of shape {} is not a multiple of {}", axis, x.shape(), block);
  }
  return x.size(axis) / block;
}

Value DepthToSpace(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 4);
  const int64_t block = Positive(op, "blocksize", kLargestBlock);
  const std::string_view mode = Choice(op, "mode", {"DCR", "CRD"});
  const Value channels = BlocksAlong(x, 1, block * block);
  const Value pixels = mode == "DCR"
                           ? e.Transpose(e.ReshapeAxes(x, 1, 2, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                           : e.Transpose(e.ReshapeAxes(x, 1, 2, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return e.Reshape(pixels, {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Value SpaceToDepth(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 4);
  const int64_t block = Positive(op, "blocksize", kLargestBlock);
  const Value blocks = e.ReshapeAxes(x, 2, 4, {BlocksAlong(x, 2, block), block, BlocksAlong(x, 3, block), block});
  const bool depth_first = Choice(op, "mode", {"DCR", "CRD"}) == "CRD";
  return e.MergeAxes(e.Transpose(blocks, depth_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4}), 1, 4);
}

Value CenterCropPad(Emitter& e, const Op& op) {
  Value x = op.Input(0);
  const Ints axes = NormalizeAxes(op.IntListOr("axes", AxisRange(0, x.rank())), x.rank());
  if (!op.Input(1).dim(0).MayBe(std::ssize(axes))) {
    ThrowInvalid("there are {} sizes for {} axes", op.Input(1).dim(0), axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value wanted = AtLeast(e.Cast(e.Gather(op.Input(1), i), DType::kInt64), 0, "a size");
    const Value begin = e.Max(x.size(axes[i]) - wanted, 0) / 2;
    const Value missing = e.Max(wanted - x.size(axes[i]), 0);
    x = e.Pad(e.Slice(x, axes[i], begin, begin + wanted), axes[i], missing / 2, missing - missing / 2);
  }
  return x;
}

Value ReverseSequence(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const int64_t time = op.Int("time_axis");
  if ((time != 0 && time != 1) || op.Int("batch_axis") != 1 - time) {
    ThrowInvalid("time_axis is {} and batch_axis {}; one must be 0 and the other 1", time, op.Int("batch_axis"));
  }
  const Value steps = Iota(e, x.size(time), 1 - time);
  const Value batches = Iota(e, x.size(1 - time), time);
  const Value lengths = AppendAxes(op.Input(1), time);
  const Value source = e.Where(steps < lengths, lengths - 1 - steps, steps);
  const Value row = time == 0 ? source * x.size(1) + batches : batches * x.size(1) + source;
  // With a length beyond the sequence, a step would read its neighbour's.
  return e.Gather(e.MergeAxes(x, 0, 2), e.Where(IsInside(lengths, x.size(time) + 1), row, e.SizeOf(x, 0, 2)));
}

// The amounts before each axis of the input, and then those after.
Value PadsOfAllAxes(Emitter& e, const Op& op) {
  const int64_t rank = op.Input(0).rank();
  const Dim listed = op.Has(3) ? op.Input(3).dim(0) : Dim(rank);
  if (!MayBeEqual(op.Input(1).dim(0), listed * 2)) {
    ThrowInvalid("there are {} pads for {} axes", op.Input(1).dim(0), listed);
  }
  if (!op.Has(3)) return op.Input(1);
  const Value count = op.Input(3).size(0);
  Value places;  // Of each axis in the list, from 1; 0 if it is not listed.
  if (const std::optional<Ints> axes = op.Input(3).abstract().ints()) {
    Ints known(rank, 0);
    int64_t place = 0;
    for (const int64_t axis : NormalizeAxes(*axes, rank)) known[axis] = ++place;
    places = e.List(known);
  } else {
    const Value matches = Iota(e, rank, 1) == AxesFromStart(e, op.Input(3), rank);
    places = e.ReduceSum(e.Where(matches, Iota(e, count) + 1, 0), {1}, false);
  }
  const auto spread = [&](Value amounts) { return e.Gather(e.List({0, amounts}), places); };
  return e.List({spread(e.Slice(op.Input(1), 0, 0, count)), spread(e.Slice(op.Input(1), 0, count))});
}

// Which element of an axis each position shows, also those outside it.
Value PaddingSource(Emitter& e, const std::string& mode, Value position, Value size) {
  if (mode == "edge") return e.Min(e.Max(position, 0), size - 1);
  if (mode == "wrap") return position % e.Max(size, 1);

  const Value period = e.Max(2 * size - 2, 1);
  return e.Min(position % period, period - position % period);
}

Value PadAxis(Emitter& e, const Op& op, Value x, int64_t axis, Value before, Value after) {
  if (op.String("mode") != "constant") {
    return e.Gather(x, PaddingSource(e, op.String("mode"), e.Range(-before, x.size(axis) + after), x.size(axis)), axis);
  }
  const Value fill = op.Has(2) ? e.Reshape(op.Input(2), Ints{}) : e.CastLike(0, x);
  const auto margin = [&](Value width) {
    return e.Expand(fill, {e.ShapeOf(x, 0, axis), width, e.ShapeOf(x, axis + 1)});
  };
  Values parts = {margin(before), x, margin(after)};
  std::erase_if(parts, [&](Value part) { return part.dim(axis).Is(0) && !part.SameAs(x); });
  return e.Concat(parts, axis);
}

// Negative amounts crop first, but they may crop a constant that the other side adds.
Value PadAxisByAxis(Emitter& e, const Op& op) {
  const auto is_zero = [](Value amount) { return amount.is_constant() && amount.number() == 0; };
  const Value pads = PadsOfAllAxes(e, op);
  Value x = op.Input(0);
  for (const int64_t axis : AxisRange(0, x.rank())) {
    const Value before = e.Gather(pads, axis);
    const Value after = e.Gather(pads, x.rank() + axis);
    const auto crop = [&](Value whole) {
      if (is_zero(e.Min(e.Min(before, after), 0))) return whole;
      return e.Slice(whole, axis, e.Max(-before, 0), whole.size(axis) + e.Min(after, 0));
    };
    const auto pad = [&](Value part) {
      if (is_zero(e.Max(e.Max(before, after), 0))) return part;
      return PadAxis(e, op, part, axis, e.Max(before, 0), e.Max(after, 0));
    };
    x = op.String("mode") == "constant" ? crop(pad(x)) : pad(crop(x));
  }
  return x;
}

Value PadAllAxes(Emitter& e, const Op& op) {
  if (!op.Has(3)) Decline("it pads all axes already");
  return e.Emit("Pad", {op.Input(0), PadsOfAllAxes(e, op), op.Input(2)}, op.attributes());
}

void AddPaddingRules(RuleRegistry& rules) {
  rules.Add("Pad", "all-axes", PadAllAxes)
      .Sample(
          "(T[n,2,3] x, T fill) => (y) <int64[4] pads = {1, 0, -1, 2}, int64[2] axes = {-1, 1}> {"
          " y = Pad(x, pads, fill, axes) }")
      .Sample(
          "# pads = [1, 2]\n# axes = [-1]\n(T[2,3] x, int64[2] pads, int64[1] axes) => (y) {"
          " y = Pad(x, pads, \"\", axes) }");

  Rule& by_axis = rules.Add("Pad", "axis-by-axis", PadAxisByAxis);
  for (const char* mode : {"edge", "reflect", "wrap"}) {
    by_axis.Sample(
        Format("(T[3,4] x) => (y) <int64[4] pads = {{1, 2, 2, 0}}> {{ y = Pad<mode = \"{}\">(x, pads) }}", mode));
  }

  rules.Add("CenterCropPad", "slice-pad", CenterCropPad)
      .Sample("(T[n,5,2] x) => (y) <int64[2] shape = {5, 2}> { y = CenterCropPad<axes = [-1, 1]>(x, shape) }")
      .Sample("(T[n,3] x) => (y) <int32[2] shape = {2, 3}> { y = CenterCropPad(x, shape) }");
}

}  // namespace

void AddMovementRules(RuleRegistry& rules) {
  rules.Add("Split", "listed", SplitByListedSizes).KeepsOp();
  rules.Add("Split", "slices", Split)
      .Sample("(T[n,5] x) => (a, b, c) { a, b, c = Split<axis = -1, num_outputs = 3>(x) }")
      .Sample("(T[5,n] x) => (a, b) <int64[2] sizes = {1, 4}> { a, b = Split(x, sizes) }")
      .Sample("# sizes = [3, 0, 2]\n(T[5] x, int64[3] sizes) => (a, b, c) { a, b, c = Split(x, sizes) }");
  rules.Add("DepthToSpace", "transpose", DepthToSpace)
      .Sample("(T[n,8,2,3] x) => (y) { y = DepthToSpace<blocksize = 2>(x) }")
      .Sample(R"((T[1,8,h,3] x) => (y) { y = DepthToSpace<blocksize = 2, mode = "CRD">(x) })");
  rules.Add("SpaceToDepth", "transpose", SpaceToDepth)
      .Sample("(T[n,2,4,6] x) => (y) { y = SpaceToDepth<blocksize = 2>(x) }")
      .Sample("# opset = 28\n(T[n,2,4,6] x) => (y) { y = SpaceToDepth<blocksize = 2, mode = \"CRD\">(x) }");
  rules.Add("ReverseSequence", "gather", ReverseSequence)
      .Sample("# lengths = [4, 1, 3]\n(T[4,3,n] x, int64[3] lengths) => (y) { y = ReverseSequence(x, lengths) }")
      .Sample(
          "# lengths = [2, 3]\n(T[2,4] x, int64[2] lengths) => (y) {"
          " y = ReverseSequence<time_axis = 1, batch_axis = 0>(x, lengths) }");
  AddPaddingRules(rules);
}

}  // namespace opexpand::inline internal
