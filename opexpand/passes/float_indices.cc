// The pass that holds indices in floats, where the target can't make an integer and they end as floats or flags anyway.
#include <algorithm>
#include <cmath>
#include <map>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

constexpr double kLargestExact = 1 << 24;

bool FindsPlace(const Operation& op) { return op.signature().standard && op.HasAttr("select_last_index"); }

// Integers as float32, and bounds on them.
struct FloatTwin {
  Value value;
  Interval range;
};

class FloatTwins {
 public:
  explicit FloatTwins(LazyPatch& patch) : patch_(patch), e_(patch.e) {}

  // What the node gives from its integers: floats or flags.
  Value ResultOf(const Node& node) {
    const Value result = node.op.Is(OpTrait::kGathers) ? LookedUp(node)
                         : node.op.Is(OpTrait::kCasts) ? e_.Cast(Of(node.inputs[0]).value, node.op.DTypeAttr("to"))
                                                       : Again(node, node.inputs.size());
    if (!has_place_) Decline("it reads no index");
    return result;
  }

 private:
  const FloatTwin& Of(ValueId id) {
    constexpr size_t kMostValues = 256;
    if (const auto found = twins_.find(id); found != twins_.end()) return found->second;
    if (++visited_ > kMostValues) Decline("it is computed by too many nodes");
    const FloatTwin twin = Compute(id);
    const Interval of_type = Interval::OfType(patch_.graph().value(id).abstract.dtype);
    if (twin.range.largest() > kLargestExact || twin.range.low < of_type.low || twin.range.high > of_type.high) {
      Decline("its integers may be rounded, or wrap around");
    }
    return twins_[id] = twin;
  }

  FloatTwin Compute(ValueId id) {
    using enum OpTrait;
    const Abstract& type = patch_.graph().value(id).abstract;
    if (type.dtype == DType::kBool) return {e_.Cast(patch_.Read(id), DType::kFloat32), Interval::Between(0, 1)};
    if (!IsInteger(type.dtype) || !IsCompute(type.dtype)) Decline("it is of {}", type.dtype);
    if (type.constant) return {e_.Cast(patch_.Read(id), DType::kFloat32), Interval::Of(type.constant)};
    const Node* node = patch_.Producer(id);
    if (node == nullptr || node->outputs.size() != 1) Decline("its integers are an input, or one of several results");
    if (FindsPlace(node->op)) return Place(*node);
    if (node->op.Is(kCasts)) return Of(node->inputs[0]);
    const size_t count = DataInputCount(patch_.graph().CallOf(*node));
    const bool only_picks = node->op.Is(kMovesData) || node->op.Is(kPicksExtremes);
    if (!node->op.signature().standard || !(only_picks || node->op.Is(kAdds) || node->op.Is(kMultiplies))) {
      Decline("{} may give another result in floats", node->op.name());
    }
    Interval range = Of(node->inputs[0]).range;
    for (size_t i = 1; i < count; ++i) {
      const Interval other = Of(node->inputs[i]).range;
      range = only_picks                 ? Either(range, other)
              : node->op.Is(kMultiplies) ? range * other
                                         : Either(range + other, range - other);
    }
    return {Again(*node, count), node->op.Is(kAdds) ? Either(range, -range) : range};
  }

  // The node on the twins of its first inputs.
  Value Again(const Node& node, size_t count) {
    Values inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(inputs.size() < count ? Of(input).value : patch_.Read(input));
    return e_.Emit(node.op, IntList(inputs).items, {}, 1)[0];
  }

  // Of the extreme elements, the one that is farthest from the start, or from the end.
  FloatTwin Place(const Node& node) {
    const Value x = patch_.Read(node.inputs[0]);
    if (!IsFloat(x.dtype())) Decline("it searches {}", x.dtype());
    const int64_t axis = NormalizeAxis(node.op.Int("axis"), x.rank());
    const Value loses = node.op.name() == "ArgMin" ? x > e_.ReduceMin(x, {axis}) : x < e_.ReduceMax(x, {axis});
    const auto farthest = [&](Value distances) {
      const Value of_extremes = (1 - e_.Cast(loses, DType::kFloat32)) * e_.Cast(distances, DType::kFloat32);
      return e_.ReduceMax(of_extremes, {axis}, node.op.Flag("keepdims"));
    };
    const int64_t last = x.static_size(axis) - 1;
    const Value positions = PositionsAlong(x, axis);
    has_place_ = true;
    return {node.op.Flag("select_last_index") ? farthest(positions) : last - farthest(last - positions),
            Interval::Between(0, static_cast<double>(last))};
  }

  // The table's rows, each weighted by whether it is the one. A weight of 0 would not hide an infinity.
  Value LookedUp(const Node& node) {
    constexpr int64_t kMostRows = 256;
    const Value table = patch_.Read(node.inputs[0]);
    const auto [index, range] = Of(node.inputs[1]);
    const int64_t rows = table.static_size(0);
    const auto is_finite = [](double each) { return std::isfinite(each); };
    if (NormalizeAxis(node.op.Int("axis"), table.rank()) != 0 || rows > kMostRows || range.low < 0 ||
        range.high >= static_cast<double>(rows) || !std::ranges::all_of(table.constant().ToDoubles(), is_finite)) {
      Decline("it does not pick one of a few finite rows");
    }
    const Value distances = e_.Reshape(index, {e_.SizeOf(index), 1}) - e_.Cast(Iota(e_, rows), DType::kFloat32);
    const Value picked = e_.MatMul(e_.CastLike(e_.Relu(1 - e_.Abs(distances)), table), e_.MergeAxes(table, 1));
    return e_.Reshape(picked, {e_.ShapeOf(index), e_.ShapeOf(table, 1)});
  }

  LazyPatch& patch_;
  Emitter& e_;
  std::map<ValueId, FloatTwin> twins_;
  size_t visited_ = 0;
  bool has_place_ = false;
};

// A Cast of integers to floats or flags, a comparison of them, or a lookup in a table of floats.
bool LeavesIntegers(const Call& call) {
  if (call.op.name() == "Gather") return IsFloat(call.Input(0).constant.dtype());
  if (!IsStandard(call.op, OpTrait::kElementwise) || !IsInteger(call.Input(0).dtype)) return false;
  const DType result = call.Output(0).dtype;
  return result == DType::kBool || (call.op.Is(OpTrait::kCasts) && IsFloat(result));
}

bool CanMakeIntegers(const Legality& legality, const OpRegistry& ops) {
  const Abstract floats = {.dtype = DType::kFloat32, .shape = Dims{2, 2}};
  for (const DType dtype : kIndexTypes.ToVector()) {
    const Abstract integers = {.dtype = dtype, .shape = floats.shape};
    const Operation cast(ops.Get("Cast"), {{"to", dtype}});
    if (!legality({cast, {&floats}, {}, {&integers}})) return true;
  }
  return false;
}

}  // namespace

bool HoldIndicesInFloats(RewriteState& state) {
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  bool may_apply = false;
  ForEachNode(state.graph(), [&](const Graph&, const Node& node) { may_apply |= FindsPlace(node.op); });
  if (!may_apply || CanMakeIntegers(legality, state.context.ops)) return false;
  if (!state.inferred()) state.Lower();
  return state.Apply([&](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      const auto build = [&](LazyPatch& patch) { return FloatTwins(patch).ResultOf(node); };
      if (!LeavesIntegers(graph.CallOf(node)) || !LazyPatch::TryReplace(rewriter, id, "float-indices", build)) continue;
      const std::string& op = node.op.name();
      state.decisions.push_back({graph.Label(node),
                                 op,
                                 "the target can't compute its integers",
                                 Decision::Outcome::kExpanded,
                                 {op + "/float-indices"}});
    }
  });
}

}  // namespace opexpand::inline internal::passes
