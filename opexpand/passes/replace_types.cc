// The pass that rids the graph's inside of the types that the target forbids.
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/precision/retype.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal::passes {
namespace {

// The lookup on its indices as they were before they were narrowed. Reshapes of them move to its result.
Value LookupByWideIndices(LazyPatch& patch, const Node& node, size_t place, const TypeMap& types) {
  const Node* producer = patch.Producer(node.inputs[place]);
  while (producer != nullptr && producer->op.Is(OpTrait::kOnlyReshapes)) producer = patch.Producer(producer->inputs[0]);
  if (producer == nullptr || !producer->op.Is(OpTrait::kCasts)) Decline("its indices are not cast");
  const auto type_of = [&](ValueId value) -> const Abstract& { return patch.graph().value(value).abstract; };
  const Abstract& wide = type_of(producer->inputs[0]);
  const Abstract& narrow = type_of(node.inputs[place]);
  if (wide.dtype == narrow.dtype || Mapped(wide.dtype, types) != narrow.dtype) Decline("they were not narrowed");
  Values inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    inputs.push_back(patch.Read(i == place ? producer->inputs[0] : node.inputs[i]));
  }
  const Value result = patch.e.Emit(node.op, IntList(inputs).items, {}, 1)[0];
  if (ProvablyEqual(wide.shape, narrow.shape)) return result;
  if (!wide.shape.has_rank() || !narrow.shape.has_rank()) Decline("their rank is unknown");
  const Shape& shape = type_of(node.outputs[0]).shape;
  // An op that takes indices of any rank treats each alike, wherever it stands. GatherElements does not.
  const bool takes_any_rank = node.op.Is(OpTrait::kGathers) || wide.shape.rank() != narrow.shape.rank();
  if (!takes_any_rank || !shape.is_static()) Decline("its result can't be reshaped instead");
  return patch.e.Reshape(result, shape.sizes());
}

void KeepIndicesWide(Rewriter& rewriter, const TypeMap& types, const Legality& legality) {
  const Graph& graph = rewriter.graph();
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const std::vector<TableLookup>& lookups = node.op.traits().lookups;
    if (lookups.size() != 1 || node.outputs.size() != 1 || InputOr(node, lookups[0].indices) == kNoValue) continue;
    const auto build = [&](LazyPatch& patch) { return LookupByWideIndices(patch, node, lookups[0].indices, types); };
    LazyPatch::TryReplace(rewriter, id, "wide-lookup", build, legality);
  }
}

}  // namespace

bool ReplaceTypes(RewriteState& state) {
  const TypeMap& types = state.target.demands().replaced_types;
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kFinal);
  const auto needs_it = [&](const Graph& owner, const Node& node) {
    const Call call = owner.CallOf(node);
    return HasReplacedTypes(call, types) && (node.op.traits().lookups.empty() || legality(call));
  };
  if (types.empty() || !state.NeedsFitting("narrowed", "it has a forbidden type", needs_it)) return false;
  state.SetGraph(ConvertTypes(state.graph(), types, Interface::kKept, state.context));
  state.Apply([&](Rewriter& rewriter) { KeepIndicesWide(rewriter, types, legality); });
  return true;
}

}  // namespace opexpand::inline internal::passes
