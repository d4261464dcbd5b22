#include "opexpand/quantize/forms.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/arithmetic/observe.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/ranges.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/precision/evidence.h"
#include "opexpand/quantize/weighted_product.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// The other operand of the sum, if that is all that reads the product and is one number for each channel.
ValueId BiasAfter(const Graph& graph, const WeightedProduct& product, const std::vector<NodeId>& readers) {
  if (readers.size() != 1 || readers[0] == kNoNode) return kNoValue;
  const Node& sum = graph.node(readers[0]);
  if (!sum.op.Is(kAdds) || !sum.op.Is(kCommutative) || sum.inputs.size() != 2) return kNoValue;
  const ValueId other = sum.inputs[sum.inputs[0] == product.node.outputs[0] ? 1 : 0];
  const Tensor& bias = graph.value(other).abstract.constant;
  return bias && bias.sizes() == Ints{product.channels} ? other : kNoValue;
}

bool IsGated(const Graph& patch) {
  if (patch.inputs.size() != 1 || patch.node_count() != 2) return false;
  const Node& product = patch.node(1);
  return patch.node(0).op.Is(kBounded) && product.op.Is(kMultiplies) &&
         std::ranges::count(product.inputs, patch.inputs[0].value) == 1;
}

Tensor Softened(const Tensor& constant, double fill) {
  std::vector<double> numbers = constant.ToDoubles();
  for (double& number : numbers) {
    if (std::abs(number) >= kLeastMaskFill) number = std::copysign(std::min(fill, std::abs(number)), number);
  }
  return Tensor::FromDoubles(constant.dtype(), constant.sizes(), numbers);
}

}  // namespace

bool GiveProductsBiases(Graph& graph, const Legality& legality, const Context& context) {
  Rewriter rewriter(graph, context);
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const std::optional<WeightedProduct> product = WeightedProduct::Of(graph, node);
    if (!product || product->takes_bias()) continue;
    const ValueId bias = BiasAfter(graph, *product, readers[node.outputs[0]]);
    const auto build = [&](LazyPatch& patch) {
      Emitter& e = patch.e;
      const Value x = patch.Read(node.inputs[0]);
      if (x.rank() < 2) Decline("it multiplies a vector");
      const Value rows = e.Emit("Gemm", {e.MergeAxes(x, 0, -1), patch.Read(node.inputs[1]), patch.Read(bias)});
      return e.Reshape(rows, IntList(e.ShapeOf(x, 0, -1)) + IntList{product->channels});
    };
    LazyPatch::TryReplace(rewriter, bias == kNoValue ? id : readers[node.outputs[0]][0], "biased", build, legality);
  }
  const bool changed = rewriter.changed();
  graph = std::move(rewriter).Finish();
  return changed;
}

bool SpellGates(Graph& graph, const Legality& legality, const Context& context) {
  Rewriter rewriter(graph, context);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const Node* producer =
        node.op.Is(kElementwise) && node.inputs.size() == 1 ? ProducerOf(graph, node.inputs[0]) : nullptr;
    if (producer == nullptr || !WeightedProduct::Of(graph, *producer)) continue;
    const std::shared_ptr<const Graph> patch = UnfoldingBy(context)(graph.CallOf(node));
    if (patch && IsGated(*patch) && IsLegal(*patch, legality))
      rewriter.Splice(id, *patch, node.inputs, node.outputs, node.op.name() + "/gated");
  }
  const bool changed = rewriter.changed();
  graph = std::move(rewriter).Finish();
  return changed;
}

bool SoftenMasks(Model& model, std::span<const Sample> samples, const Lab& lab) {
  Graph& graph = model.graph;
  const auto is_huge = [](const GraphValue& value) {
    const Tensor& constant = value.abstract.constant;
    return constant.dtype() == DType::kFloat32 && Interval::Of(constant).largest() >= kLeastMaskFill;
  };
  if (std::ranges::none_of(graph.values(), is_huge)) return false;
  const Evidence evidence(graph, UnfoldingBy(lab.context), {.masks = MasksOf(graph, {})});
  // A fill that reaches the caller stays as it is.
  for (const GraphOutput& output : graph.outputs) {
    if (evidence.fills[output.value].size > 0) return false;
  }
  double scores = 0;
  ForEachBatch(model, samples, lab, [&](ValueId id, const Batch& batch) {
    for (size_t i = 0; evidence.fills[id].size > 0 && i < batch.size(); ++i)
      scores = std::max(scores, LargestBelow(batch[i], kLeastMaskedScore / 2));
  });
  // The largest score, hidden, is then still far below the least one.
  const double fill = 3 * scores + 20;
  bool changed = false;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (!evidence.fills[id].is_harmless()) continue;
    GraphValue& value = graph.value(id);
    Node* producer = value.producer == kNoNode ? nullptr : &graph.node(value.producer);
    const Tensor* filler = producer != nullptr ? FillerOf(*producer) : nullptr;
    if (filler != nullptr) producer->op.attributes().Set("value", Softened(*filler, fill));
    if (value.abstract.constant) value.abstract = Abstract::Of(Softened(value.abstract.constant, fill));
    changed |= filler != nullptr || value.abstract.constant;
  }
  return changed;
}

}  // namespace opexpand::inline internal
