#include "opexpand/executor/moved_scales.h"

#include <algorithm>

#include "opexpand/executor/quantized_input.h"
#include "opexpand/kernels/products/product.h"
#include "opexpand/passes/lazy_patch.h"

namespace opexpand::inline internal {
namespace {

void ScaleLeftFactor(Rewriter& rewriter, NodeId id, const std::vector<int>& uses) {
  const Graph& graph = rewriter.graph();
  const Node& product = graph.node(id);
  const Node* scaling = ProducerOf(graph, product.inputs[1], "Mul");
  if (scaling == nullptr || uses[product.inputs[1]] > 1) return;
  const ValueId right = scaling->inputs[0];
  // A larger scale could make the left factor overflow, and a tiny one make it vanish.
  const double scale = NumberOf(graph, scaling->inputs[1]);
  if (!(scale <= 1 && scale >= 0x1p-10) ||
      graph.value(right).abstract.shape != graph.value(product.inputs[1]).abstract.shape ||
      graph.value(right).abstract.shape.is_static()) {
    return;
  }
  LazyPatch::TryReplace(rewriter, id, "scaled-left", [&](LazyPatch& patch) {
    return patch.e.MatMul(patch.Read(product.inputs[0]) * scale, patch.Read(right));
  });
}

Value Dequantized(LazyPatch& patch, Value codes, const ByteInput& grid) {
  const Value whole = patch.e.Cast(codes, DType::kFloat32);
  return (grid.constant_zero ? whole - grid.constant_zero.DoubleAt(0) : whole) * patch.Read(grid.scale);
}

void DequantizeAtReader(Rewriter& rewriter, NodeId id, const std::vector<int>& uses) {
  const Graph& graph = rewriter.graph();
  const Node& node = graph.node(id);
  if (node.outputs.size() != 1) return;
  if (node.op.Is(OpTrait::kPools) && node.op.Is(OpTrait::kPicksExtremes)) {
    if (const std::optional<ByteInput> bytes = BytesOnAConstantGrid(graph, node.inputs[0])) {
      LazyPatch::TryReplace(rewriter, id, "on-bytes", [&](LazyPatch& patch) {
        return Dequantized(patch, patch.e.Emit(node.op.name(), {patch.Read(bytes->codes)}, node.op.attributes()),
                           *bytes);
      });
    }
    return;
  }
  const auto shared_bytes = [&](ValueId input) {
    return uses[input] > 1 ? BytesOnAConstantGrid(graph, input) : std::nullopt;
  };
  if (!node.op.Is(OpTrait::kBroadcasts) ||
      std::ranges::none_of(node.inputs, [&](ValueId input) { return shared_bytes(input).has_value(); }))
    return;
  LazyPatch::TryReplace(rewriter, id, "from-bytes", [&](LazyPatch& patch) {
    Values inputs;
    for (const ValueId input : node.inputs) {
      const std::optional<ByteInput> bytes = shared_bytes(input);
      inputs.push_back(bytes ? Dequantized(patch, patch.Read(bytes->codes), *bytes) : patch.Read(input));
    }
    return patch.e.Emit(node.op.name(), inputs, node.op.attributes());
  });
}

}  // namespace

Graph WithScalesMoved(Graph graph, const Context& context) {
  const std::vector<int> uses = graph.UseCounts();
  Rewriter rewriter(std::move(graph), context);
  for (NodeId id = 0, count = rewriter.graph().node_count(); id < count; ++id) {
    (IsMatrixProduct(rewriter.graph().node(id).op) ? ScaleLeftFactor : DequantizeAtReader)(rewriter, id, uses);
  }
  return std::move(rewriter).Finish();
}

}  // namespace opexpand::inline internal
