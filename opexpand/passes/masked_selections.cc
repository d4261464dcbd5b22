// The pass that does without NonZero and Compress, where the count of what they select never reaches an output. It
// computes on all the rows, and masks the result.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

// Tensors whose first axis has a row for each true element of one mask, extended to a row for each of its elements.
class Selection {
 public:
  explicit Selection(LazyPatch& patch) : patch_(patch), e_(patch.e) {}

  // Takes on the mask whose true elements `places` lists, as tuples or, if it has rank 1, as indices.
  void AdoptPlaces(ValueId places) {
    const Node* node = patch_.Producer(places);
    const bool is_flat = ShapeOf(places).has_rank() && ShapeOf(places).rank() == 1;
    const auto is_step = [&](const Node& step) {
      if (step.op.name() == "Transpose") return step.op.IntListOr("perm", {1, 0}) == Ints{1, 0};
      return is_flat && step.op.Is(OpTrait::kOnlyReshapes);
    };
    int transposes = 0;
    for (; node != nullptr && is_step(*node); node = patch_.Producer(node->inputs[0])) {
      transposes += node->op.name() == "Transpose" ? 1 : 0;
    }
    if (node == nullptr || node->op.name() != "NonZero") Decline("its places are not those of a mask");
    if (is_flat ? patch_.Read(node->inputs[0]).rank() != 1 : transposes != 1) Decline("its places are rearranged");
    Adopt(node->inputs[0]);
  }

  Value Mask() { return e_.Cast(patch_.Read(mask_), DType::kBool); }
  Value FlatMask() { return e_.MergeAxes(Mask(), 0); }

  // x with the mask's axes, which must be its first, merged.
  Value RowsOf(Value x) {
    const Value mask = patch_.Read(mask_);
    for (const int64_t axis : AxisRange(0, mask.rank())) {
      if (!ProvablyEqual(x.dim(axis), mask.dim(axis))) Decline("the mask has another shape than the data");
    }
    return e_.MergeAxes(x, 0, mask.rank());
  }

  // With `is_counted`, the value is known to have a row for each true element, so one that repeats a row will do.
  Value Extended(ValueId value, bool is_counted, int depth = 0) {
    constexpr int kDeepest = 64;
    const Node* node = patch_.Producer(value);
    if (node == nullptr || depth > kDeepest) Decline("it is no selection");
    if (const auto known = extended_.find(value); known != extended_.end()) return known->second;
    const std::string& op = node->op.name();
    Value rows;
    if (op == "Compress") {
      rows = Compressed(*node);
    } else if ((op == "GatherND" && !node->op.Flag("batch_dims")) || (op == "Gather" && node->op.Int("axis") == 0)) {
      if (ShapeOf(node->inputs[1]).rank() != (op == "Gather" ? 1 : 2)) Decline("its indices are rearranged");
      AdoptPlaces(node->inputs[1]);
      rows = RowsOf(patch_.Read(node->inputs[0]));
    } else if (is_counted && (node->op.Is(OpTrait::kOnlyExpands) || op == "ConstantOfShape")) {
      rows = RepeatedRow(*node, ShapeOf(value));
    } else if (is_counted && depth == 0 && op == "Slice") {
      rows = Spread(*node);
    } else {
      rows = Mapped(*node, ShapeOf(value), depth);
    }
    return extended_[value] = rows;
  }

 private:
  const Shape& ShapeOf(ValueId value) const { return patch_.graph().value(value).abstract.shape; }

  void Adopt(ValueId mask) {
    if (mask_ != kNoValue && mask_ != mask) Decline("it has two masks");
    mask_ = mask;
    if (patch_.Read(mask).rank() == 0) Decline("the mask is a scalar");
  }

  Value Compressed(const Node& node) {
    Adopt(node.inputs[1]);
    const Value x = patch_.Read(node.inputs[0]);
    if (!node.op.HasAttr("axis")) return RowsOf(e_.MergeAxes(x, 0));
    if (NormalizeAxis(node.op.Int("axis"), x.rank()) != 0) Decline("it selects along an inner axis");
    return RowsOf(x);
  }

  static bool IsOneRow(const Shape& shape, int64_t rank) { return shape.rank() < rank || shape[0].Is(1); }

  // Whatever it is scattered into broadcasts it.
  Value RepeatedRow(const Node& node, const Shape& shape) {
    if (node.op.Is(OpTrait::kOnlyExpands)) {
      const Value row = patch_.Read(node.inputs[0]);
      if (!shape.has_rank() || !IsOneRow(row.shape(), shape.rank())) Decline("it repeats more than a row");
      return row;
    }
    return node.op.HasAttr("value") ? e_.Constant(node.op.TensorAttr("value").Reshaped({}))
                                    : e_.Cast(0, DType::kFloat32);
  }

  // The first rows of a tensor, one for each true element in turn.
  Value Spread(const Node& slice) {
    const auto is = [&](size_t input, int64_t number) {
      return input >= slice.inputs.size() || slice.inputs[input] == kNoValue ||
             patch_.Read(slice.inputs[input]).ints() == Ints{number};
    };
    const Value source = patch_.Read(slice.inputs[0]);
    if (!is(1, 0) || !is(3, 0) || !is(4, 1) || source.dim(0).MayBe(0)) Decline("it is not the start of a tensor");
    return e_.Gather(source, e_.Max(e_.CumSum(e_.Cast(FlatMask(), DType::kInt32), 0) - 1, 0));
  }

  Value Mapped(const Node& node, const Shape& shape, int depth) {
    if (!node.op.Is(OpTrait::kElementwise) || node.op.effect() != Effect::kPure || !shape.has_rank()) {
      Decline("it is no selection");
    }
    Values inputs;
    bool selects = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const bool is_data = i == 0 || node.op.Is(OpTrait::kBroadcasts);
      const bool has_rows = input != kNoValue && is_data && !IsOneRow(ShapeOf(input), shape.rank());
      if (input != kNoValue && !is_data && !ShapeOf(input).element_count().Is(1)) {
        Decline("it has a parameter for each row");
      }
      inputs.push_back(has_rows ? Extended(input, false, depth + 1) : patch_.Read(input));
      if (has_rows && IsInteger(inputs.back().dtype()) && !MayBeAnyInteger(node.op, i)) {
        Decline("it may fail on a row that is not selected");
      }
      selects |= has_rows;
    }
    if (!selects) Decline("it is no selection");
    return e_.Emit(node.op, IntList(inputs).items, {}, 1)[0];
  }

  LazyPatch& patch_;
  Emitter& e_;
  ValueId mask_ = kNoValue;
  std::map<ValueId, Value> extended_;
};

Value MaskedScatter(LazyPatch& patch, const Node& node) {
  Emitter& e = patch.e;
  if (node.op.String("reduction") != "none") Decline("it has a reduction");
  Selection selection(patch);
  if (patch.graph().value(node.inputs[1]).abstract.shape.rank() != 2) Decline("its places are no list of tuples");
  selection.AdoptPlaces(node.inputs[1]);
  const Value x = patch.Read(node.inputs[0]);
  const Value rows = selection.RowsOf(x);
  const Value updates = selection.Extended(node.inputs[2], true);
  const Value chosen = AppendAxes(selection.FlatMask(), rows.rank() - 1);
  return e.Reshape(Select(chosen, e.CastLike(updates, rows), rows), e.ShapeOf(x));
}

Value MaskedReduction(LazyPatch& patch, const Node& node) {
  Emitter& e = patch.e;
  Selection selection(patch);
  const Value rows = selection.Extended(node.inputs[0], false);
  const Value listed = patch.Read(node.inputs.size() > 1 ? node.inputs[1] : kNoValue);
  Ints axes = listed.present() ? NormalizeAxes(listed.ints(), rows.rank()) : Ints();
  if (axes.empty() && !node.op.Flag("noop_with_empty_axes")) axes = AxisRange(0, rows.rank());
  if (std::ranges::count(axes, 0) == 0 || rows.dtype() == DType::kBool) Decline("the count of rows stays");
  const Value chosen = AppendAxes(selection.FlatMask(), rows.rank() - 1);
  const auto reduce = [&](std::string_view op, Value x, Operand neutral) {
    return e.Reduce(op, Select(chosen, x, neutral), axes, node.op.Flag("keepdims"));
  };
  const std::string& op = node.op.name();
  const bool is_real = IsFloat(rows.dtype());
  if (op == "ReduceMean" && is_real) {
    // ONNX leaves the mean of nothing open, and ONNX Runtime makes it 0.
    return reduce("ReduceSum", rows, 0) / e.Max(reduce("ReduceSum", e.Full(e.ShapeOf(rows), 1, rows.dtype()), 0), 1);
  }
  const bool is_lowest = op == "ReduceMax" || op == "ReduceLogSumExp";
  if (!is_lowest && op != "ReduceMin") {
    if (op == "ReduceMean" || !node.op.signature().standard) Decline("its neutral element is not known");
    return reduce(op, rows, op == "ReduceProd" ? 1 : 0);
  }
  if (!is_real) Decline("the extreme of no integers is not exact in every type");
  return reduce(op, rows, is_lowest ? -kInfinity : kInfinity);
}

// Old exporters spell a range so.
Value RangeOfOnes(LazyPatch& patch, const Node& node) {
  const Node* ones = patch.Producer(node.inputs[0]);
  while (ones != nullptr && ones->op.Is(OpTrait::kCasts)) ones = patch.Producer(ones->inputs[0]);
  Tensor element;
  if (ones != nullptr && ones->op.name() == "ConstantOfShape" && ones->op.HasAttr("value")) {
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

}  // namespace

bool MaskSelections(RewriteState& state) {
  bool is_needed = false;
  ForEachNode(state.graph(), [&](const Graph&, const Node& node) {
    const bool selects = node.op.name() == "NonZero" || node.op.name() == "Compress";
    is_needed |=
        selects && (state.target.demands().static_shapes || !state.target.Has(*state.context.ops.Get("NonZero")));
  });
  if (!is_needed) return false;
  if (!state.inferred()) state.Lower();
  const GraphPass pass = [](Rewriter& rewriter) {
    for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
      const Node& node = rewriter.graph().node(id);
      const auto attempt = [&](const char* name, Value (*build)(LazyPatch&, const Node&)) {
        LazyPatch::TryReplace(rewriter, id, name, [&](LazyPatch& patch) { return build(patch, node); });
      };
      if (node.op.name() == "ScatterND") attempt("masked", MaskedScatter);
      if (node.op.Is(OpTrait::kReduces)) attempt("masked", MaskedReduction);
      if (node.op.name() == "NonZero") attempt("range", RangeOfOnes);
    }
  };
  // Each result that gets a fixed shape may be the data of the next.
  while (state.Apply(pass)) state.Lower();
  return true;
}

}  // namespace opexpand::inline internal::passes
