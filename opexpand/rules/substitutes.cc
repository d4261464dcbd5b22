// Primitives in terms of their peers, for the backends that lack one or get it wrong. Most cost more than the op.
#include <algorithm>
#include <cmath>

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/rule.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/unit_steps.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kMostParts = 256;
// Counts are taken in floats, which backends may hold in 16 bits.
constexpr int64_t kLongestCount = 2048;
constexpr int64_t kMostPairs = int64_t{1} << 22;

int64_t CountableSize(Value x, int64_t axis) {
  const int64_t size = x.static_size(axis);
  if (size == 0 || size > kLongestCount) Decline("axis {} has {} elements, not 1 to {}", axis, size, kLongestCount);
  return size;
}

// Another step than 1 takes several nodes, so it serves only for a long run.
SliceRange FirstRun(std::span<const int64_t> indices, bool may_step) {
  constexpr int64_t kShortestStepped = 8;
  const auto with_step = [&](int64_t step) {
    SliceRange run = {indices[0], step, 1};
    while (run.count < std::ssize(indices) && indices[run.count] - indices[run.count - 1] == step) ++run.count;
    return run;
  };
  if (!may_step || indices.size() < 2 || indices[1] == indices[0]) return with_step(1);
  const SliceRange stepped = with_step(indices[1] - indices[0]);
  return stepped.count >= kShortestStepped ? stepped : with_step(1);
}

Value GatherBySlices(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  if (x.is_constant()) Decline("a gather from a constant is folded");
  const int64_t axis = NormalizeAxis(op.Int("axis"), x.rank());
  CheckKnownIndices(op.Input(1), x, axis, /*may_count_from_end=*/true);
  Ints indices = op.Input(1).ints();
  for (int64_t& index : indices) index += index < 0 ? x.static_size(axis) : 0;
  Values runs;
  for (std::span<const int64_t> rest = indices; !rest.empty();) {
    if (std::ssize(runs) == kMostParts) Decline("it would take more than {} slices", kMostParts);
    const SliceRange run = FirstRun(rest, x.dim(axis).is_static());
    runs.push_back(InUnitSteps(x, axis, run));
    rest = rest.subspan(run.count);
  }
  if (runs.empty()) Decline("there is no index");
  return e.ReshapeAxes(e.Concat(runs, axis), axis, axis + 1, e.ShapeOf(op.Input(1)));
}

Value TileByJoining(Emitter& e, const Op& op) {
  Value x = op.Input(0);
  const Ints repeats = op.Input(1).ints();
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    if (repeats[axis] < 1 || repeats[axis] > kMostParts) Decline("it makes {} copies", repeats[axis]);
    x = e.Concat(Values(static_cast<size_t>(repeats[axis]), x), static_cast<int64_t>(axis));
  }
  return x;
}

Value TransposeByGathering(Emitter& e, const Op& op) {
  constexpr int64_t kMostIndices = 1 << 16;
  const Value x = op.Input(0);
  if (x.is_constant() || !x.shape().is_static() || x.shape().element_count().max() > kMostIndices) {
    Decline("it needs a computed input of a fixed shape, with at most {} elements", kMostIndices);
  }
  const Ints sizes = x.shape().sizes();
  const Value places = e.Constant(Tensor::FromInts(DType::kInt64, sizes, AxisRange(0, ElementCount(sizes))));
  return e.Gather(e.Reshape(x, {ElementCount(sizes)}), e.Emit("Transpose", {places}, op.attributes()));
}

Value ConcatByPadding(Emitter& e, const Op& op) {
  if (!kNumericTypes.contains(op.Input(0).dtype())) Decline("the parts are not numbers");
  const int64_t axis = op.Int("axis");
  int64_t after = 0;
  for (const Value part : op.Inputs()) after += part.static_size(axis);
  int64_t before = 0;
  Value sum = op.Input(0);
  for (const Value part : op.Inputs()) {
    if (part.dim(axis).Is(0)) continue;
    after -= part.static_size(axis);
    const Value padded = e.Pad(part, axis, before, after);
    sum = before == 0 ? padded : sum + padded;
    before += part.static_size(axis);
  }
  return sum;
}

Value ExpandByMultiplying(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  if (!kNumericTypes.contains(x.dtype()) || x.is_constant()) Decline("the input is a constant, or not of numbers");
  Ints shape = op.Input(1).ints();
  for (int64_t back = 1; x.shape().has_rank() && back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    if (x.dim(-back).Is(shape.end()[-back])) shape.end()[-back] = 1;
  }
  if (ElementCount(shape) > kMostPairs) Decline("it would take {} ones", ElementCount(shape));
  return x * e.Constant(Tensor::FromInts(x.dtype(), shape, {1}));
}

// Each element's rank is the count of those that go before it.
Values TopKByRanking(Emitter& e, const Op& op) {
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  const Value last = e.MoveAxis(op.Input(0), axis, -1);
  const int64_t size = CountableSize(last, -1);
  if (last.shape().element_count().min() > kMostPairs / size) {
    Decline("it would compare more than {} pairs", kMostPairs);
  }
  const int64_t k = op.Input(1).ints().at(0);
  if (k < 0 || k > size) ThrowInvalid("K is {}, but the axis has {} elements", k, size);
  const Value rows = e.MergeAxes(e.Unsqueeze(last, {0}), 0, last.rank());
  const Value own = e.Unsqueeze(rows, {2});
  const Value other = e.Unsqueeze(rows, {1});
  const auto count = [&](Value flags) { return e.Cast(flags, DType::kFloat32); };
  const Value wins = count(op.Flag("largest") ? own < other : other < own);
  const Value loses = count(op.Flag("largest") ? other < own : own < other);
  const Value ranks = e.ReduceSum(wins + (1 - wins - loses) * count(Iota(e, size) < Iota(e, size, 1)), {2}, false);
  const Value distances = e.Abs(e.Unsqueeze(ranks, {1}) - AppendAxes(Ramp(e, k, DType::kFloat32), 1));
  const Value indices =
      e.Cast(e.ReduceSum(e.Relu(1 - distances) * Ramp(e, size, DType::kFloat32), {2}, false), DType::kInt64);
  const auto restored = [&](Value x) {
    return e.MoveAxis(e.Reshape(x, {e.ShapeOf(last, 0, last.rank() - 1), k}), -1, axis);
  };
  return {restored(e.GatherElements(rows, indices, 1)), restored(indices)};
}

// The distance from the end of the axis for the largest elements, and 0 for the others.
Value ScoresOfLargest(Emitter& e, Value input, int64_t axis) {
  const Value x = input.dtype() == DType::kUInt64 ? input : AsCommonType(input);
  const Value is_largest = 1 - e.Cast(x < e.ReduceMax(x, {axis}), DType::kFloat32);
  return is_largest * (CountableSize(x, axis) - e.Cast(PositionsAlong(x, axis), DType::kFloat32));
}

Value ArgMaxByComparing(Emitter& e, const Op& op) {
  if (op.Flag("select_last_index")) Decline("it selects the last index");
  const int64_t axis = op.Int("axis");
  const Value best = e.ReduceMax(ScoresOfLargest(e, op.Input(0), axis), {axis}, op.Flag("keepdims"));
  return e.Cast(op.Input(0).static_size(axis) - best, DType::kInt64);
}

Value HardmaxByComparing(Emitter& e, const Op& op) {
  if (op.Flag("flatten")) Decline("it acts over several axes");
  const Value scores = ScoresOfLargest(e, op.Input(0), op.Int("axis"));
  return e.CastLike(e.Relu(1 + scores - e.ReduceMax(scores, {op.Int("axis")})), op.Input(0));
}

// Each element of the result is known to be one of the data's or of the updates'.
Value ScatterByGathering(Emitter& e, const Op& op) {
  const Value data = op.Input(0);
  const int64_t length = op.Input(1).static_size(-1);
  if (op.String("reduction") != "none" || length == 0 || !data.shape().is_static()) {
    Decline("it needs a fixed shape, indices, and no reduction");
  }
  const Ints tuples = op.Input(1).ints();
  const int64_t size = e.SizeOf(data, 0, length).ints()[0];
  if (size > kMostPairs) Decline("it would take {} indices", size);
  Ints sources = AxisRange(0, size);
  const int64_t count = std::ssize(tuples) / length;
  for (int64_t update = 0; update < count; ++update) {
    int64_t place = 0;
    for (int64_t axis = 0; axis < length; ++axis) {
      const int64_t index = tuples[update * length + axis];
      const int64_t extent = data.static_size(axis);
      if (index < -extent || index >= extent) ThrowInvalid("index {} is out of range for a size of {}", index, extent);
      place = place * extent + (index < 0 ? index + extent : index);
    }
    sources[place] = size + update;
  }
  const Value width = e.SizeOf(data, length);
  const Value both = e.Concat({e.Reshape(data, {size, width}), e.Reshape(op.Input(2), {count, width})}, 0);
  return e.Reshape(e.Gather(both, e.Constant(Tensor::FromInts(sources))), e.ShapeOf(data));
}

// Holds each update's row against each row of the data.
Value ScatterByComparing(Emitter& e, const Op& op) {
  const Value data = op.Input(0);
  if (BitWidth(data.dtype()) < 32) Decline("reductions lack {}", data.dtype());
  const Value tuples = op.Input(1);
  const int64_t length = tuples.static_size(-1);
  const std::string& reduction = op.String("reduction");
  if (length == 0 || reduction == "mean" || !data.shape().is_static() || !tuples.shape().is_static()) {
    Decline("it needs fixed shapes, indices, and a reduction that goes pair by pair");
  }
  const Value rows = e.Reshape(data, {e.SizeOf(data, 0, length), e.SizeOf(data, length)});
  const Value updates = e.Reshape(op.Input(2), {e.SizeOf(tuples, 0, tuples.rank() - 1), rows.size(1)});
  const int64_t count = CountableSize(updates, 0);
  const int64_t size = CountableSize(rows, 0);
  const Value listed = e.Reshape(tuples, {count, length});
  Value places = e.Cast(0, DType::kInt64);
  for (int64_t axis = 0; axis < length; ++axis) {
    // Looking an index up counts it from the start, and fails if it is out of range.
    places = places * data.size(axis) + e.Gather(Iota(e, data.size(axis)), e.Slice(listed, 1, axis, axis + 1));
  }
  const Value hits = places == e.Reshape(Iota(e, size), {1, size});
  if (reduction == "none") {
    const Value last =
        e.ReduceMax(e.Cast(hits, DType::kFloat32) * AppendAxes(Ramp(e, count, DType::kFloat32) + 1, 1), {0}, false);
    const Value picked = e.Gather(e.Concat({e.Slice(updates, 0, 0, 1), updates}, 0), e.Cast(last, DType::kInt64));
    return e.Reshape(Select(AppendAxes(last > 0.5, 1), picked, rows), e.ShapeOf(data));
  }
  if (!kNumericTypes.contains(data.dtype()) || count * size > kMostPairs / std::max<int64_t>(rows.static_size(1), 1)) {
    Decline("it needs numbers, and at most {} pairs of them", kMostPairs);
  }
  const bool is_extreme = reduction == "max" || reduction == "min";
  const Operand missed = is_extreme ? Operand(rows) : reduction == "mul" ? 1 : 0;
  const Value terms = e.Where(AppendAxes(hits, 1), e.Unsqueeze(updates, {1}), missed);
  const char* over = reduction == "max"   ? "ReduceMax"
                     : reduction == "min" ? "ReduceMin"
                     : reduction == "mul" ? "ReduceProd"
                                          : "ReduceSum";
  return e.Reshape(e.Reduce(over, e.Concat({e.Unsqueeze(rows, {0}), terms}, 0), {0}, false), e.ShapeOf(data));
}

Value CastByLookingUp(Emitter& e, const Op& op) {
  constexpr int64_t kEntries = 1024;
  const DType to = op.DTypeAttr("to");
  if (!kIndexTypes.contains(op.Input(0).dtype()) || !IsFloat(to)) Decline("it is not from int32 or int64 to a float");
  const Value table = e.Constant(Tensor::FromInts(to, {kEntries, 1}, AxisRange(0, kEntries)));
  return e.Reshape(e.Emit("Gather", {table, op.Input(0)}), e.ShapeOf(op.Input(0)));
}

Value WhereDecided(Emitter& e, const Op& op) {
  const Ints flags = op.Input(0).constant().ToInts();
  if (flags.empty() || std::ranges::count(flags, flags[0]) != std::ssize(flags)) {
    Decline("the condition is not the same throughout");
  }
  const bool holds = flags[0] != 0;
  return e.Expand(e.Expand(op.Input(holds ? 1 : 2), e.ShapeOf(op.Input(0))), e.ShapeOf(op.Input(holds ? 2 : 1)));
}

Value NeverNaN(Emitter& e, const Op& op) {
  const Shape& shape = op.Input(0).shape();
  if (!shape.is_static() || shape.element_count().max() > kMostPairs) Decline("its shape is not fixed, or large");
  if (shape.rank() < 3) Decline("it can't be the guard on attention's weights");
  return e.Constant(Tensor::FromInts(DType::kBool, shape.sizes(), {0}));
}

// For a backend that is wrong far below where the result is 0. In another shape, since a target can't tell it
// otherwise.
Value ExpOfFloored(Emitter& e, const Op& op) {
  constexpr double kVanishes = -87.5;  // Below the least normal float32.
  const Value x = op.Input(0);
  if (x.dtype() == DType::kFloat64) Decline("float64 vanishes much later");
  return e.Reshape(e.Exp(e.Reshape(e.Max(x, kVanishes), {1, e.SizeOf(x), 1})), e.ShapeOf(x));
}

Value SumByMultiplying(Emitter& e, const Op& op) {
  if (!IsFloat(op.Input(0).dtype()) || !op.Has(1) || op.Input(1).ints().size() != 1) {
    Decline("it is not of floats over one axis");
  }
  const int64_t axis = op.Input(1).ints()[0];
  const Value rows = e.MoveAxis(op.Input(0), axis, -1);
  const int64_t size = rows.static_size(-1);
  if (size > kMostPairs) Decline("it would take {} ones", size);
  const Value sums = e.MatMul(rows, e.Constant(Tensor::FromInts(rows.dtype(), {size, 1}, {1})));
  return op.Flag("keepdims") ? e.MoveAxis(sums, -1, axis) : e.Squeeze(sums, {-1});
}

Value CastBySelecting(Emitter& e, const Op& op) {
  const DType to = op.DTypeAttr("to");
  if (op.Input(0).dtype() != DType::kBool || to == DType::kBool || !IsCompute(to))
    Decline("it is not from bool to a number");
  return e.Where(op.Input(0), e.Cast(1, to), 0);
}

Value CastByComparing(Emitter&, const Op& op) {
  if (op.DTypeAttr("to") != DType::kBool || !kNumericTypes.contains(op.Input(0).dtype())) {
    Decline("it is not from a number to bool");
  }
  return op.Input(0) != 0;
}

Value CastThroughInt64(Emitter& e, const Op& op) {
  if (op.DTypeAttr("to") != DType::kInt32 || !IsFloat(op.Input(0).dtype())) Decline("it is not from a float to int32");
  return e.Cast(e.Cast(op.Input(0), DType::kInt64), DType::kInt32);
}

Value SumFromMean(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  if (!IsFloat(x.dtype()) || !x.shape().is_static() || x.shape().element_count().Is(0)) {
    Decline("it needs floats of a fixed shape that is not empty");
  }
  const Value mean = e.Emit("ReduceMean", op.Inputs(), op.attributes());
  if (!mean.shape().is_static() || mean.shape() == x.shape()) Decline("its axes are not constant, or reduce nothing");
  return mean * (x.shape().element_count().size() / mean.shape().element_count().size());
}

// Only an infinity lies beyond the largest number.
Value EqualToInfinity(Emitter&, const Op& op) {
  const Value x = op.Input(0);
  const double other = IsFloat(x.dtype()) && op.Input(1).rank() == 0 ? op.Input(1).number() : 0;
  if (!std::isinf(other)) Decline("the second input is not an infinite scalar");
  return other > 0 ? x > LargestValue(x.dtype()) : x < LowestValue(x.dtype());
}

// A scalar is the maximum of a matrix of one element, and becomes one by broadcasting.
Value ReshapeScalar(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  const Shape shape = e.Emit("Reshape", op.Inputs(), op.attributes()).shape();
  if (!shape.is_static() || (x.rank() == 0) == (shape.rank() == 0)) Decline("not just one side is a scalar");
  if (!IsCompute(x.dtype())) Decline("there is no arithmetic on {}", x.dtype());
  const Value number = x.dtype() == DType::kBool ? e.Cast(x, DType::kFloat32) : AsCommonType(x);
  if (x.rank() > 0) return e.CastLike(e.Emit("ReduceMax", {e.Reshape(number, {1, 1})}, {{"keepdims", 0}}), x);
  const Value matrix = number * e.Constant(Tensor::FromInts(number.dtype(), {1, 1}, {1}));
  return e.Reshape(e.CastLike(matrix, x), shape.sizes());
}

}  // namespace

void AddSubstituteRules(RuleRegistry& rules) {
  rules.Add("Gather", "slices", GatherBySlices)
      .Sample("(T[2,5] x) => (y) <int64[2,3] i = {0, 1, -3, 4, 4, 1}> { y = Gather<axis = 1>(x, i) }")
      .Sample(R"((T[n,23,2] x) => (y) <int64[20] i = {22,20,18,16,14,12,10,8,6,4,2,0, 1,4,7,10,13,16,19,22}> {
        y = Gather<axis = 1>(x, i) })");
  rules.Add("Tile", "joined", TileByJoining);
  rules.Add("Transpose", "gather", TransposeByGathering)
      .Sample("(T[2,3,4] x) => (y) { y = Transpose<perm = [2, 0, 1]>(x) }");
  rules.Add("Concat", "padded", ConcatByPadding)
      .Sample("(T[n,2] a, T[n,0] b, T[n,3] c) => (y) { y = Concat<axis = -1>(a, b, c) }");
  rules.Add("Expand", "ones", ExpandByMultiplying);
  rules.Add("TopK", "ranks", TopKByRanking)
      .Sample("(T[2,5,n] x) => (y, i) <int64[1] k = {3}> { y, i = TopK<axis = 1>(x, k) }")
      .Sample("# x = [3, 1, 3, 1, 2]\n(T[5] x) => (y, i) <int64[1] k = {4}> { y, i = TopK<largest = 0>(x, k) }");
  rules.Add("ArgMax", "compare", ArgMaxByComparing)
      .Sample("# x = [[1, 3, 3], [2, 2, 0]]\n(T[2,3] x) => (y) { y = ArgMax<axis = 1>(x) }");
  rules.Add("Hardmax", "compare", HardmaxByComparing)
      .Sample("# x = [[1, 3, 3], [2, 2, 0]]\n(T[2,3] x) => (y) { y = Hardmax(x) }");
  rules.Add("ScatterND", "gather", ScatterByGathering)
      .Sample("(T[2,3,2] x, T[2,2] u) => (y) <int64[2,2] i = {1, 0, 0, -1}> { y = ScatterND(x, i, u) }");
  rules.Add("ScatterND", "compare", ScatterByComparing)
      .ComputeInFloat32()
      .Sample("# i = [[1, 0], [0, -1]]\n(T[2,3,2] x, int64[2,2] i, T[2,2] u) => (y) { y = ScatterND(x, i, u) }");
  rules.Add("Cast", "select", CastBySelecting).Sample("(bool[2,3] x) => (y) { y = Cast<to = 6>(x) }");
  rules.Add("Cast", "compare", CastByComparing)
      .Sample("# x = [0, -0.0, 0.25, -2, NaN]\n(float[5] x) => (y) { y = Cast<to = 9>(x) }");
  rules.Add("Cast", "through-int64", CastThroughInt64);
  Rule& widened = rules.Add("Cast", "bytes-through-int32", [](Emitter& e, const Op& op) {
    const Value x = op.Input(0);
    if (x.dtype() != DType::kUInt8 || !IsFloat(op.DTypeAttr("to"))) Decline("it is not from bytes to floats");
    // Without an op between them, the two Casts would be made one again.
    return e.Cast(e.Max(e.Cast(x, DType::kInt32), 0), op.DTypeAttr("to"));
  });
  widened.Sample("(uint8[2,3] x) => (y) { y = Cast<to = 1>(x) }").only_if_preferred = true;
  rules.Add("Cast", "lookup", CastByLookingUp)
      .Assumes("it holds only for integers from 0 to 1023, as those of a mask")
      .Sample("# x = [[0, 1, 1023]]\n(int64[1,3] x) => (y) { y = Cast<to = 1>(x) }");
  rules.Add("Where", "decided", WhereDecided)
      .Sample("(T[n,1] a, T[3] b) => (y) <bool[1,1,1] c = {1}> { y = Where(c, a, b) }");
  rules.Add("IsNaN", "never", NeverNaN)
      .Assumes("it takes it that there is no NaN, so a guard against one goes")
      .Sample("(T[1,2,3] x) => (y) { y = IsNaN(x) }");
  rules.Add("Exp", "floored", ExpOfFloored).KeepsOp();
  rules.Add("ReduceSum", "matmul", SumByMultiplying).Priority(-1);
  rules.Add("ReduceSum", "mean", SumFromMean).ComputeInFloat32().Priority(-1);
  rules.Add("Equal", "beyond-finite", EqualToInfinity)
      .Sample("(T[n,3] a, T[n,3] b) => (y) { y = Equal(a, b) }")
      .Sample("# x = [1, NaN, Infinity, -Infinity]\n(float[4] x) => (y) <float low = {-inf}> { y = Equal(x, low) }");
  rules.Add("Reshape", "scalar", ReshapeScalar)
      .Sample("(T x) => (y) <int64[3] shape = {1, 1, 1}> { y = Reshape(x, shape) }")
      .Sample("(T[1] x) => (y) <int64[0] shape = {}> { y = Reshape(x, shape) }");
}

}  // namespace opexpand::inline internal
