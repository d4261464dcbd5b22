#include "opexpand/executor/short_sums.h"

#include "opexpand/passes/lazy_patch.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kMostSlices = 8;
constexpr int64_t kShortestRow = 16;

Value AddSlices(LazyPatch& patch, const Node& sum) {
  Emitter& e = patch.e;
  const Value x = patch.Read(sum.inputs[0]);
  const Ints axes = NormalizeAxes(patch.Read(sum.inputs[1]).ints(), x.rank());
  if (axes.size() != 1 || x.dtype() != DType::kFloat32) Decline("it is no sum of floats along one axis");
  const int64_t axis = axes[0];
  const int64_t count = x.static_size(axis);
  Dim row = 1;
  for (const int64_t inner : AxisRange(axis + 1, x.rank())) row = row * x.dim(inner);
  if (count < 2 || count > kMostSlices || row.max() < kShortestRow) Decline("a region sums it as fast");
  Value total = e.Slice(x, axis, 0, 1);
  for (int64_t i = 1; i < count; ++i) total = total + e.Slice(x, axis, i, i + 1);
  return sum.op.Flag("keepdims") ? total : e.Reshape(total, {e.ShapeOf(x, 0, axis), e.ShapeOf(x, axis + 1)});
}

}  // namespace

Graph WithShortSumsAdded(Graph graph, const Context& context) {
  Rewriter rewriter(std::move(graph), context);
  for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
    const Node& node = rewriter.graph().node(id);
    if (node.op.name() != "ReduceSum" || InputOr(node, 1) == kNoValue) continue;
    LazyPatch::TryReplace(rewriter, id, "slices", [&](LazyPatch& patch) { return AddSlices(patch, node); });
  }
  return std::move(rewriter).Finish();
}

}  // namespace opexpand::inline internal
