// The pass for a backend that can't cast an input of uint8 to floats. Its bytes are codes with a scale of 1.
#include "opexpand/emitter/emitter.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal::passes {
namespace {

Value Dequantized(Emitter& e, const Op& op) {
  const Value floats = e.Emit("DequantizeLinear", {op.Input(0), e.Cast(1, DType::kFloat32), e.Cast(0, DType::kUInt8)});
  return e.Cast(floats, op.DTypeAttr("to"));
}

}  // namespace

bool DequantizeByteInputs(RewriteState& state) {
  if (state.target.demands().casts_byte_inputs) return false;
  Rewriter rewriter(state.TakeGraph(), state.context);
  for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
    const Node& node = rewriter.graph().node(id);
    if (node.op.Is(OpTrait::kCasts) && WidensByteInput(rewriter.graph(), node)) {
      rewriter.Expand(id, "dequantised", Dequantized);
    }
  }
  const bool changed = rewriter.changed();
  state.SetGraph(std::move(rewriter).Finish());
  state.fitted |= changed;
  return changed;
}

}  // namespace opexpand::inline internal::passes
