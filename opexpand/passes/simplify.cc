// The pass of --simplify, which repeats its steps until none finds anything.
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/simplifications.h"

namespace opexpand::inline internal::passes {

bool Simplify(RewriteState& state) {
  if (!state.options.simplify) return false;
  using enum RewriteState::Strictness;
  const Legality legality = state.LegalityAt(state.strictness == kFinal ? kFinal : kBeforeFitting);
  if (!state.inferred()) state.Lower();
  // Two steps might undo each other on some target.
  constexpr int kMostRounds = 16;
  for (int round = 0; round < kMostRounds; ++round) {
    bool changed = state.Apply(MergeEquals);
    changed |= state.Apply([&](Rewriter& rewriter) { ShortenMovement(rewriter, legality); });
    changed |= state.Apply([&](Rewriter& rewriter) { FoldIntoProducts(rewriter, legality); });
    if (!changed) break;
    state.Lower();
  }
  return true;
}

}  // namespace opexpand::inline internal::passes
