// The passes that run the legaliser over the whole graph.
#include <algorithm>

#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {

using enum RewriteState::Strictness;

namespace {

// Uses the target's last resorts only for the nodes that can't do without them. What those expand into gets the same
// chance to do without.
void LowerSparingly(RewriteState& state) {
  for (const bool tolerates : {false, true, false, true}) {
    state.target.Tolerate(tolerates);
    state.Lower();
    if (!state.target.rules_on_forms() || (!tolerates && state.blocked_count() == 0)) return;
  }
}

}  // namespace

// Only for the passes that come before legalising, which folds as it goes.
bool Fold(RewriteState& state) {
  if (state.inferred() || !(state.quantized || MayFuse(state.graph(), state.context))) return false;
  state.Lower();
  return true;
}

bool Legalise(RewriteState& state) {
  // An input's bytes are to become codes, before any rule takes their Cast apart.
  const auto is_bytes = [&](const GraphInput& input) {
    return state.graph().value(input.value).abstract.dtype == DType::kUInt8;
  };
  if (!state.target.demands().casts_byte_inputs && std::ranges::any_of(state.graph().inputs, is_bytes)) {
    if (!state.inferred()) state.Lower();
    DequantizeByteInputs(state);
  }
  state.strictness = kBeforeFitting;
  LowerSparingly(state);
  return true;
}

// Folds the constants that fitting has made, and finds what it could not mend.
bool LegaliseFitted(RewriteState& state) {
  state.strictness = kFinal;
  // A form in the whole graph may be another than it was in its patch, where less is known to be constant.
  if (!state.fitted && !state.target.rules_on_forms()) return false;
  LowerSparingly(state);
  return true;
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
