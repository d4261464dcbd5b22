// The passes that run the legaliser over the whole graph.
#include <algorithm>

#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {

using enum RewriteState::Strictness;

// Only for the passes that come before legalising, which folds as it goes.
bool Fold(RewriteState& state) {
  if (state.inferred() || !(state.quantized || MayFuse(state.graph(), state.context))) return false;
  state.Lower();
  return true;
}

bool Legalise(RewriteState& state) {
  state.strictness = kBeforeFitting;
  state.Lower();
  return true;
}

// Folds the constants that fitting has made, and finds what it could not mend.
bool LegaliseFitted(RewriteState& state) {
  state.strictness = kFinal;
  if (state.fitted) state.Lower();
  return state.fitted;
}

// A patch does not know what else uses its inputs, so what it left may still fold in the whole graph.
bool FoldEmitted(RewriteState& state) {
  const Graph& graph = state.graph();
  const auto constant = [&](ValueId input) { return input == kNoValue || graph.value(input).abstract.constant; };
  const auto may_fold = [&](const Node& node) {
    return node.origin && !node.op.Is(OpTrait::kDequantizes) && std::ranges::all_of(node.inputs, constant);
  };
  if (state.blocked_count() > 0 || std::ranges::none_of(graph.nodes(), may_fold)) return false;
  state.SetGraph(Lower(graph, state.context, {.legality = state.LegalityAt(kFinal)}).graph);
  return true;
}

}  // namespace opexpand::inline internal::passes
