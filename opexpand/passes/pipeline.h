// The passes of a rewrite, and the order in which they run.
#pragma once

#include <span>
#include <string_view>

#include "opexpand/passes/rewrite_state.h"

namespace opexpand::inline internal {

// Each returns false if it had nothing to do.
namespace passes {
bool Fold(RewriteState& state);
bool CountLoops(RewriteState& state);
bool DissolveSequences(RewriteState& state);
bool MaskSelections(RewriteState& state);
bool HoldIndicesInFloats(RewriteState& state);
bool MultiplyInFloats(RewriteState& state);
bool PreferSignedBytes(RewriteState& state);
bool Fuse(RewriteState& state);
bool Simplify(RewriteState& state);
bool Legalise(RewriteState& state);
bool Guard(RewriteState& state);
bool MergeAxes(RewriteState& state);
bool MakeBroadcastsExplicit(RewriteState& state);
bool ComputeOutputs(RewriteState& state);
bool DequantizeByteInputs(RewriteState& state);
bool BypassTypes(RewriteState& state);
bool ReplaceTypes(RewriteState& state);
bool LegaliseFitted(RewriteState& state);
bool CleanUp(RewriteState& state);
bool FoldEmitted(RewriteState& state);
bool RestoreUnits(RewriteState& state);
bool PinLayouts(RewriteState& state);
bool MakeNamesSafe(RewriteState& state);
}  // namespace passes

struct Pass {
  std::string_view name;
  bool (*run)(RewriteState& state);
};

std::span<const Pass> BuiltinPasses();

// The built-in passes, with those of the state's context between them.
void RunPipeline(RewriteState& state);

}  // namespace opexpand::inline internal
