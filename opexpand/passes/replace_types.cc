// The pass that rids the graph's inside of the types that the target forbids.
#include "opexpand/passes/pipeline.h"
#include "opexpand/precision/retype.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal::passes {

bool ReplaceTypes(RewriteState& state) {
  const TypeMap& types = state.target.demands().replaced_types;
  const auto needs_it = [&](const Graph& owner, const Node& node) {
    return HasReplacedTypes(owner.CallOf(node), types);
  };
  if (types.empty() || !state.NeedsFitting("narrowed", "it has a forbidden type", needs_it)) return false;
  state.SetGraph(ConvertTypes(state.graph(), types, Interface::kKept, state.context));
  return true;
}

}  // namespace opexpand::inline internal::passes
