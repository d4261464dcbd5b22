// TopK and ArgMax in parts, for a backend that takes only a short axis or a small K.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/families.h"

namespace opexpand::inline internal {
namespace {

Values Top(Emitter& e, const Op& op, Value x, int64_t k) {
  return e.EmitMany("TopK", {x, e.List({k})}, Attributes(op.attributes()).Erase("sorted"), 2);
}

// A sorted result serves where none is asked for.
Values LargestSorted(Emitter& e, const Op& op) {
  const bool negates = !op.Flag("largest") && IsFloat(op.Input(0).dtype());
  if (!negates && op.Flag("sorted")) Decline("it has no plainer form");
  Attributes attributes = Attributes(op.attributes()).Erase("sorted");
  if (!negates) return e.EmitMany("TopK", op.Inputs(), attributes, 2);
  const Values top = e.EmitMany("TopK", {-op.Input(0), op.Input(1)}, attributes.Erase("largest"), 2);
  return {-top[0], top[1]};
}

// The best of all are among the best of each half. Equal elements keep their order, as the halves do.
Values TopKOfHalves(Emitter& e, const Op& op) {
  // Without a TopK, each element is compared with about 2 K others.
  constexpr int64_t kMostPairs = int64_t{1} << 28;
  const Value x = op.Input(0);
  const int64_t axis = op.Int("axis");
  const int64_t k = op.Input(1).ints().at(0);
  const int64_t half = x.static_size(axis) - x.static_size(axis) / 2;
  if (k < 1 || half <= k) Decline("K is {}, and a half has only {} elements", k, half);
  if (x.shape().element_count().min() > kMostPairs / (2 * k))
    Decline("it would compare more than {} pairs", kMostPairs);
  const Values first = Top(e, op, e.Slice(x, axis, 0, half), k);
  const Values second = Top(e, op, e.Slice(x, axis, half), k);
  const Values best = Top(e, op, e.Concat({first[0], second[0]}, axis), k);
  return {best[0], e.GatherElements(e.Concat({first[1], second[1] + half}, axis), best[1], axis)};
}

// The positions along the axis of x that are not among those taken, in their order.
Value OtherPositions(Emitter& e, Value x, Value taken, int64_t axis) {
  const auto scattered = [&](Value data, Value places, Value updates) {
    return e.Emit("ScatterElements", {data, places, updates}, {{"axis", axis}});
  };
  const Value ones = e.Full(e.ShapeOf(x), 1, DType::kInt32);
  const Value stays = scattered(ones, taken, e.Full(e.ShapeOf(taken), 0, DType::kInt32));
  const Value staying = e.CumSum(stays, axis);
  const Value positions = e.Expand(e.Cast(PositionsAlong(x, axis), DType::kInt32), e.ShapeOf(x));
  const Value count = x.size(axis) - taken.size(axis);
  const Value places = e.Where(stays > 0, staying - 1, e.Cast(count, DType::kInt32) + positions - staying);
  return e.Cast(e.Slice(scattered(ones, places, positions), axis, 0, count), DType::kInt64);
}

// Each round takes its elements out of the tensor. No value could mark them, since the data may hold any.
Values TopKInRounds(Emitter& e, const Op& op, int64_t most) {
  constexpr int64_t kMostRounds = 64;
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  const int64_t k = op.Input(1).ints().at(0);
  if (k <= most || k > most * kMostRounds) Decline("K is {}, which is not 2 to {} rounds of {}", k, kMostRounds, most);
  Value rest = op.Input(0);
  Value origins;  // Of the elements of `rest`; absent while none is taken out.
  Values values;
  Values indices;
  const auto at_origin = [&](Value places) {
    return origins.present() ? e.GatherElements(origins, places, axis) : places;
  };
  for (int64_t missing = k; missing > 0; missing -= most) {
    const Values top = Top(e, op, rest, std::min(missing, most));
    values.push_back(top[0]);
    indices.push_back(at_origin(top[1]));
    if (missing <= most) break;
    const Value others = OtherPositions(e, rest, top[1], axis);
    rest = e.GatherElements(rest, others, axis);
    origins = at_origin(others);
  }
  return {e.Concat(values, axis), e.Concat(indices, axis)};
}

// The first of the blocks' maxima that is the largest, and its place within that block.
Value ArgMaxOfBlocks(Emitter& e, const Op& op) {
  constexpr int64_t kBlock = 1024;
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  const int64_t size = op.Input(0).static_size(axis);
  if (op.Flag("select_last_index") || size <= kBlock) Decline("it selects the last index, or its axis is short");
  const Value x = e.MoveAxis(AsCommonType(op.Input(0)), axis, -1);
  if (op.Input(0).dtype() == DType::kUInt64) Decline("no common type holds uint64");
  const Value rows = e.Reshape(x, {e.SizeOf(x, 0, x.rank() - 1), size});
  const int64_t count = (size + kBlock - 1) / kBlock;
  // Copies of the first elements fill the last block. They lose any tie.
  const Value filled = size % kBlock == 0 ? rows : e.Concat({rows, e.Slice(rows, 1, 0, count * kBlock - size)}, 1);
  const Value blocks = e.Reshape(filled, {rows.size(0), count, kBlock});
  const Value best = e.ArgMax(e.ReduceMax(blocks, {2}, false), 1);
  const Value place = best * kBlock + e.GatherElements(e.ArgMax(blocks, 2, false), best, 1);
  const Value y = e.Reshape(place, e.ShapeOf(x, 0, x.rank() - 1));
  return op.Flag("keepdims") ? e.Unsqueeze(y, {axis}) : y;
}

}  // namespace

void AddRankingPartRules(RuleRegistry& rules) {
  rules.Add("TopK", "largest-sorted", LargestSorted).KeepsOp();
  // A rule does not see the target's limit. Of these, the first whose rounds are legal is used.
  for (const int64_t most : {2048, 256, 64, 8}) {
    const auto body = [most](Emitter& e, const Op& op) { return TopKInRounds(e, op, most); };
    rules.Add("TopK", Format("rounds-of-{}", most), body).KeepsOp();
  }
  rules.AddSample("TopK", "(T[2,50,n] x) => (y, i) <int64[1] k = {35}> { y, i = TopK<axis = 1, largest = 0>(x, k) }");
  rules.AddSample("TopK", "(T[2100] x) => (y, i) <int64[1] k = {2050}> { y, i = TopK(x, k) }");
  rules.Add("TopK", "halves", TopKOfHalves)
      .Priority(-1)
      .Sample("# x = [1, 3, 2, 3, 0, 3, 3]\n(T[7] x) => (y, i) <int64[1] k = {3}> { y, i = TopK(x, k) }");
  // Two results of this size can still be merged by comparing all pairs.
  rules.Add("TopK", "rounds", [](Emitter& e, const Op& op) { return TopKInRounds(e, op, 1024); }).Priority(-1);
  rules.Add("ArgMax", "blocks", ArgMaxOfBlocks)
      .Priority(-1)
      .Sample("(T[2,2100,n] x) => (y) { y = ArgMax<axis = 1>(x) }");
}

}  // namespace opexpand::inline internal
