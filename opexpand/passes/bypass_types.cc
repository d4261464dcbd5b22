// The pass for types that only the graph's inputs and outputs may have. Legalising has left them between two Casts,
// and arithmetic takes the place of the first.
#include "opexpand/ir/walk.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

// The values that a Cast to `type` would give, in another type.
Value AsIfCast(Emitter& e, Value x, DType type) {
  if (x.dtype() == DType::kBool) return x;
  if (type == DType::kUInt8) return e.Cast(x, x.dtype() == DType::kInt64 ? x.dtype() : DType::kInt32) % 256;
  return e.Ceil(e.Min(e.Abs(IsFloat(x.dtype()) ? x : e.Cast(x, DType::kFloat32)), 1));
}

void Bypass(Rewriter& rewriter, DTypeSet types) {
  const Graph& graph = rewriter.graph();
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& second = graph.node(id);
    if (!second.op.Is(OpTrait::kCasts)) continue;
    const GraphValue& between = graph.value(second.inputs[0]);
    if (!types.contains(between.abstract.dtype) || between.producer == kNoNode) continue;
    const Node& first = graph.node(between.producer);
    if (!first.op.Is(OpTrait::kCasts)) continue;
    Emitter e(rewriter.context().ops, rewriter.context().infer);
    const Value x = e.Input("", graph.value(first.inputs[0]).abstract);
    Graph patch = e.Finish(e.Cast(AsIfCast(e, x, between.abstract.dtype), second.op.DTypeAttr("to")));
    rewriter.Splice(id, std::move(patch), {first.inputs[0]}, second.outputs, "Cast/bypassed");
  }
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
  if (occurs) state.Apply([&](Rewriter& rewriter) { Bypass(rewriter, types); });
  return occurs;
}

}  // namespace opexpand::inline internal::passes
