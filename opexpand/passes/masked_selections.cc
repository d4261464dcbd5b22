// The pass that does without NonZero and Compress, where the count of what they select never reaches an output. It
// computes on all the rows, and masks the result.
#include <algorithm>
#include <cmath>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/extended_rows.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

// The updates of a scatter, with an entry for each element of the mask of its places.
Value ExtendedUpdates(LazyPatch& patch, const SelectionCounts& counts, ExtendedRows& rows, const Node& scatter) {
  const ValueId updates = scatter.inputs[2];
  const SelectedAxis places = rows.AxisOf(scatter.inputs[1]);
  if (const Value element = rows.RepeatedElement(updates); element.present()) return element;
  if (counts.AxisOf(updates) == places) return rows.Of(updates);
  // However their count was computed, the scatter takes only as many as it has places.
  if (places.axis != 0) Decline("its updates are no selection");
  const Node* node = patch.Producer(updates);
  const int64_t rank = counts.TypeOf(updates).shape.rank();
  if (node != nullptr && node->op.Is(OpTrait::kOnlyExpands)) {
    const Value row = patch.Read(node->inputs[0]);
    if (row.rank() < rank || row.dim(0).Is(1)) return row;
  }
  const auto cut = node != nullptr ? counts.AxisAndEndOf(*node) : std::nullopt;
  const Value source = patch.Read(cut && cut->first == 0 ? node->inputs[0] : updates);
  if (source.dim(0).MayBe(0)) Decline("it may have no update");
  Emitter& e = patch.e;
  return e.Gather(source, e.Max(e.CumSum(e.Cast(rows.Flat(places.mask), DType::kInt32), 0) - 1, 0));
}

// What is not selected goes to a spare row.
Value ScatterBeside(ExtendedRows& rows, const Node& node, Value x, Value updates) {
  Emitter& e = x.emitter();
  const Value tuples = rows.Of(node.inputs[1]);
  const int64_t depth = tuples.static_size(-1);
  if (rows.AxisOf(node.inputs[1]).axis == tuples.rank() - 1) Decline("its tuples have no fixed length");
  Value row = e.Cast(0, DType::kInt64);
  for (const int64_t axis : AxisRange(0, depth)) {
    row = row * x.size(axis) + FromStart(e.Slice(tuples, -1, axis, axis + 1), x.size(axis));
  }
  const Value flat = e.MergeAxes(x, 0, depth);
  const Values inputs = {e.Pad(flat, 0, 0, 1), e.Where(rows.Chosen(node.inputs[1]), row, flat.size(0)),
                         e.Expand(updates, {e.ShapeOf(tuples, 0, tuples.rank() - 1), e.ShapeOf(flat, 1)})};
  return e.Slice(e.Emit(node.op, IntList(inputs).items, {}, 1)[0], 0, 0, flat.size(0));
}

Value MaskedScatter(LazyPatch& patch, const SelectionCounts& counts, const Node& node) {
  Emitter& e = patch.e;
  ExtendedRows rows(patch, counts);
  const Value x = patch.Read(node.inputs[0]);
  const Value updates = e.CastLike(ExtendedUpdates(patch, counts, rows, node), x);
  const ValueId mask = rows.ListedMask(node.inputs[1]);
  const Value old = node.op.String("reduction") == "none" ? rows.RowsOf(x, mask) : Value();
  if (!old.present()) return e.Reshape(ScatterBeside(rows, node, x, updates), e.ShapeOf(x));
  return e.Reshape(Select(AppendAxes(rows.Flat({mask}), old.rank() - 1), updates, old), e.ShapeOf(x));
}

// Along the selected axis, what is not selected goes to a spare entry.
Value MaskedScatterElements(LazyPatch& patch, const SelectionCounts& counts, const Node& node) {
  Emitter& e = patch.e;
  ExtendedRows rows(patch, counts);
  const Value x = patch.Read(node.inputs[0]);
  const int64_t axis = NormalizeAxis(node.op.Int("axis"), x.rank());
  if (rows.AxisOf(node.inputs[1]).axis != axis || rows.AxisOf(node.inputs[1]) != rows.AxisOf(node.inputs[2])) {
    Decline("the place of an update depends on the count");
  }
  const Value indices = FromStart(rows.Of(node.inputs[1]), x.size(axis));
  const Values inputs = {e.Pad(x, axis, 0, 1), e.Where(rows.Chosen(node.inputs[1]), indices, x.size(axis)),
                         rows.Of(node.inputs[2])};
  return e.Slice(e.Emit(node.op, IntList(inputs).items, {}, 1)[0], axis, 0, x.size(axis));
}

Value MaskedReduction(LazyPatch& patch, const SelectionCounts& counts, const Node& node) {
  Emitter& e = patch.e;
  ExtendedRows extended(patch, counts);
  const Value rows = extended.Of(node.inputs[0]);
  const Value listed = patch.Read(InputOr(node, 1));
  Ints axes = listed.present() ? NormalizeAxes(listed.ints(), rows.rank()) : Ints();
  if (axes.empty() && !node.op.Flag("noop_with_empty_axes")) axes = AxisRange(0, rows.rank());
  if (std::ranges::count(axes, extended.AxisOf(node.inputs[0]).axis) == 0 || rows.dtype() == DType::kBool) {
    Decline("the count of entries stays");
  }
  const Value chosen = extended.Chosen(node.inputs[0]);
  const auto reduce = [&](std::string_view op, Value x, Operand neutral) {
    return e.Reduce(op, Select(chosen, x, neutral), axes, node.op.Flag("keepdims"));
  };
  const bool is_real = IsFloat(rows.dtype());
  if (node.op.name() == "ReduceMean" && is_real) {
    // ONNX leaves the mean of nothing open, and ONNX Runtime makes it 0.
    return reduce("ReduceSum", rows, 0) / e.Max(reduce("ReduceSum", e.Full(e.ShapeOf(rows), 1, rows.dtype()), 0), 1);
  }
  const std::optional<double> neutral = node.op.traits().neutral_element;
  if (!neutral) Decline("its neutral element is not known");
  if (std::isfinite(*neutral)) return reduce(node.op.name(), rows, static_cast<int>(*neutral));
  if (!is_real) Decline("the extreme of no integers is not exact in every type");
  return reduce(node.op.name(), rows, *neutral);
}

// Shape or Size, from the mask's own count.
Value MaskedSizes(LazyPatch& patch, const SelectionCounts& counts, const Node& node) {
  Emitter& e = patch.e;
  ExtendedRows rows(patch, counts);
  const auto [mask, selected] = rows.AxisOf(node.inputs[0]);
  const Shape& shape = counts.TypeOf(node.inputs[0]).shape;
  IntList sizes;
  for (const int64_t axis : AxisRange(0, shape.rank())) {
    if (axis != selected && !shape[axis].is_static()) Decline("the size of axis {} is not known", axis);
    sizes += {axis == selected ? Operand(e.ReduceSum(e.Cast(rows.Flat(mask), DType::kInt64), {0}, false))
                               : shape[axis].size()};
  }
  if (counts.TypeOf(node.outputs[0]).shape.rank() == 0) {
    Value product = e.Cast(1, DType::kInt64);
    for (const Operand& size : sizes.items) product = product * size;
    return product;
  }
  return e.Slice(e.List(sizes), 0, node.op.IntOr("start", 0), node.op.IntOr("end", Emitter::kEnd));
}

// Old exporters spell a range so.
Value RangeOfOnes(LazyPatch& patch, const SelectionCounts& /*counts*/, const Node& node) {
  const Node* ones = patch.Producer(node.inputs[0]);
  while (ones != nullptr && ones->op.Is(OpTrait::kCasts)) ones = patch.Producer(ones->inputs[0]);
  Tensor element;
  if (ones != nullptr && ones->op.Is(OpTrait::kFills) && ones->op.HasAttr("value")) {
    element = ones->op.TensorAttr("value");
  }
  if (ones != nullptr && ones->op.Is(OpTrait::kOnlyExpands)) {
    element = patch.graph().value(ones->inputs[0]).abstract.constant;
  }
  if (!IsCompute(element.dtype()) || element.ToDoubles() != std::vector<double>{1}) Decline("it is not of ones");
  const Value length = patch.e.Reshape(patch.Read(ones->inputs.back()), {});
  if (patch.graph().value(node.inputs[0]).abstract.shape.rank() != 1) Decline("it is not of a vector");
  return patch.e.Unsqueeze(Iota(patch.e, length), {0});
}

struct Replacement {
  const char* name;
  bool (*applies)(const Operation& op);
  Value (*build)(LazyPatch& patch, const SelectionCounts& counts, const Node& node);
};

constexpr Replacement kOfResults[] = {
    {"masked", [](const Operation& op) { return op.name() == "ScatterND"; }, MaskedScatter},
    {"masked", [](const Operation& op) { return op.name() == "ScatterElements"; }, MaskedScatterElements},
    {"masked", [](const Operation& op) { return op.Is(OpTrait::kReduces); }, MaskedReduction},
    {"range", [](const Operation& op) { return op.traits().mask_input == 0; }, RangeOfOnes},
};
constexpr Replacement kOfSizes[] = {
    {"masked", [](const Operation& op) { return IsStandard(op, OpTrait::kReadsOnlyShape); }, MaskedSizes},
};

GraphPass PassOf(std::span<const Replacement> replacements) {
  return [replacements](Rewriter& rewriter) {
    const SelectionCounts counts(rewriter.graph(), rewriter.context().infer);
    for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
      const Node& node = rewriter.graph().node(id);
      for (const Replacement& each : replacements) {
        if (!each.applies(node.op)) continue;
        LazyPatch::TryReplace(rewriter, id, each.name,
                              [&](LazyPatch& patch) { return each.build(patch, counts, node); });
      }
    }
  };
}

int SelectionsIn(const Graph& graph) {
  int count = 0;
  ForEachNode(graph, [&](const Graph&, const Node& node) { count += MaskInput(node) != kNoValue ? 1 : 0; });
  return count;
}

}  // namespace

bool MaskSelections(RewriteState& state) {
  const bool is_refused = state.target.demands().static_shapes || !state.target.Has(*state.context.ops.Get("NonZero"));
  if (!is_refused || SelectionsIn(state.graph()) == 0) return false;
  if (!state.inferred()) state.Lower();
  // Each result that gets a fixed shape may be the data of the next.
  while (state.Apply(PassOf(kOfResults))) state.Lower();
  // Counting a mask is worth its nodes only where nothing else reads the selection.
  Graph counted = state.graph();
  if (RewriteThroughout(counted, state.context, PassOf(kOfSizes)) &&
      SelectionsIn(counted) < SelectionsIn(state.graph())) {
    state.SetGraph(std::move(counted));
    state.Lower();
  }
  return true;
}

}  // namespace opexpand::inline internal::passes
