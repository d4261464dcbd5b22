// The pass for types that only the graph's inputs and outputs may have. Legalising has left them between two Casts,
// and arithmetic takes the place of the first.
#include <algorithm>
#include <cmath>

#include "opexpand/ir/readers.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal::passes {
namespace {

// Whether the value is sure to hold only whole numbers or, with `bytes`, only those from 0 to 255.
bool HoldsOnly(const Graph& graph, ValueId id, bool bytes, int depth = 0) {
  constexpr int kDeepest = 8;
  const Abstract& value = graph.value(id).abstract;
  if (value.dtype == DType::kUInt8 || (!bytes && IsInteger(value.dtype))) return true;
  if (IsCompute(value.constant.dtype())) {
    const auto fits = [&](double each) { return each == std::floor(each) && (!bytes || (each >= 0 && each <= 255)); };
    return std::ranges::all_of(value.constant.ToDoubles(), fits);
  }
  const Node* node = ProducerOf(graph, PastIdentities(graph, id));
  if (node == nullptr || depth == kDeepest || node->inputs.empty()) return false;
  const auto inputs_hold = [&](size_t begin, size_t end, bool as_bytes) {
    return std::all_of(node->inputs.begin() + begin, node->inputs.begin() + end, [&](ValueId input) {
      return input != kNoValue && HoldsOnly(graph, input, as_bytes, depth + 1);
    });
  };
  if (node->op.Is(OpTrait::kCasts) || node->op.Is(OpTrait::kMovesData) ||
      (node->op.Is(OpTrait::kPicksExtremes) && node->outputs[0] == id)) {
    return inputs_hold(0, DataInputCount(graph.CallOf(*node)), bytes);
  }
  if (node->op.name() == "Clip" && node->inputs.size() == 3) {
    return inputs_hold(0, 1, false) && inputs_hold(1, 3, bytes);
  }
  return !bytes && (node->op.Is(OpTrait::kRoundsToWhole) ||
                    (node->op.Is(OpTrait::kAdds) && inputs_hold(0, node->inputs.size(), false)));
}

// Bytes that were widened only to be moved are cast to their final type at once. Value() if these are no such bytes.
Value MovedAs(LazyPatch& patch, ValueId id, DType type, DType to) {
  std::vector<const Node*> moves;
  const Node* node = patch.Producer(id);
  const auto only_moves = [&](const Node& each) {
    return each.op.Is(OpTrait::kMovesData) && each.outputs.size() == 1 &&
           DataInputCount(patch.graph().CallOf(each)) == 1;
  };
  for (; node != nullptr && only_moves(*node); node = patch.Producer(node->inputs[0])) moves.push_back(node);
  if (node == nullptr || !node->op.Is(OpTrait::kCasts) || patch.graph().value(node->inputs[0]).abstract.dtype != type) {
    return {};
  }
  if (patch.graph().value(node->inputs[0]).producer != kNoNode || to != DType::kFloat32) return {};
  Value x = patch.e.Cast(patch.Read(node->inputs[0]), to);
  for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
    Values inputs = x;
    for (size_t i = 1; i < (*move)->inputs.size(); ++i) inputs.push_back(patch.Read((*move)->inputs[i]));
    x = patch.e.Emit((*move)->op, IntList(inputs).items, {}, 1)[0];
  }
  return x;
}

// What two Casts would give, by way of `type`.
Value WithoutType(LazyPatch& patch, ValueId id, DType type, DType to) {
  Emitter& e = patch.e;
  if (const Value moved = MovedAs(patch, id, type, to); moved.present()) return moved;
  const Value x = patch.Read(id);
  if (x.dtype() == DType::kBool || (type == DType::kUInt8 && HoldsOnly(patch.graph(), id, true))) return e.Cast(x, to);
  if (type == DType::kUInt8) return e.Cast(e.Cast(x, x.dtype() == DType::kInt64 ? x.dtype() : DType::kInt32) % 256, to);
  return e.Cast(e.Ceil(e.Min(e.Abs(IsFloat(x.dtype()) ? x : e.Cast(x, DType::kFloat32)), 1)), to);
}

void Bypass(Rewriter& rewriter, DTypeSet types) {
  const Graph& graph = rewriter.graph();
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& second = graph.node(id);
    if (!second.op.Is(OpTrait::kCasts)) continue;
    const DType type = graph.value(second.inputs[0]).abstract.dtype;
    if (!types.contains(type)) continue;
    LazyPatch::TryReplace(rewriter, id, "bypassed", [&](LazyPatch& patch) {
      const Node* first = patch.Producer(second.inputs[0]);
      if (first == nullptr || !first->op.Is(OpTrait::kCasts)) Decline("it is an input");
      return WithoutType(patch, first->inputs[0], type, second.op.DTypeAttr("to"));
    });
  }
}

// The value that carries the codes of a source tensor takes its name, so that `verify` can cut the model there.
Graph WithCarriersNamed(Graph graph) {
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  const auto is_cast = [&](NodeId id) { return id != kNoNode && graph.node(id).op.Is(OpTrait::kCasts); };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!is_cast(id)) continue;
    const ValueId carrier = graph.node(id).inputs[0];
    const ValueId codes = graph.node(id).outputs[0];
    const Node* producer = ProducerOf(graph, carrier);
    const bool is_own = producer != nullptr && graph.node(id).origin && producer->origin &&
                        readers[carrier].size() == 1 && producer->origin->node == graph.node(id).origin->node;
    if (is_own && graph.value(codes).abstract.dtype == DType::kUInt8 && std::ranges::all_of(readers[codes], is_cast) &&
        HoldsOnly(graph, carrier, true)) {
      std::swap(graph.value(carrier).name, graph.value(codes).name);
    }
  }
  return graph;
}

}  // namespace

bool BypassTypes(RewriteState& state) {
  const DTypeSet types = state.target.demands().boundary_types;
  bool occurs = false;
  if (types.empty()) return false;
  ForEachNode(state.graph(), [&](const Graph& owner, const Node& node) {
    if (!node.op.Is(OpTrait::kCasts)) return;
    occurs |= types.contains(owner.value(node.inputs[0]).abstract.dtype) || types.contains(node.op.DTypeAttr("to"));
  });
  state.fitted |= occurs;
  if (occurs && types.contains(DType::kUInt8)) state.SetGraph(WithCarriersNamed(state.TakeGraph()));
  if (occurs) state.Apply([&](Rewriter& rewriter) { Bypass(rewriter, types); });
  return occurs;
}

}  // namespace opexpand::inline internal::passes
