#include "opexpand/decoders/finite_masks.h"

#include <algorithm>

#include "opexpand/analysis/fills.h"
#include "opexpand/analysis/intervals.h"
#include "opexpand/analysis/magnitudes.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/ops/queries.h"

namespace opexpand::decoders {
namespace {

bool CanShrink(const Fill& fill) {
  return fill.is_harmless() && fill.only_hides && fill.largest > FiniteMaskFill(DType::kFloat16);
}

Tensor Shrunk(const Tensor& tensor) {
  std::vector<double> numbers = tensor.ToDoubles();
  for (double& number : numbers) number = std::max(number, -FiniteMaskFill(DType::kFloat16));
  return Tensor::FromDoubles(tensor.dtype(), tensor.sizes(), numbers);
}

}  // namespace

Graph WithFiniteMasks(Graph graph, const Context& context) {
  const GraphFacts<Fill> fills = TraceFills(graph, TraceIntervals(graph, UnfoldingBy(context)));
  Rewriter rewriter(graph, context);
  std::map<ValueId, ValueId> twins;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node node = graph.node(id);
    if (IsLimit(graph.CallOf(node))) continue;
    const bool fills_mask = FillerOf(node) != nullptr && CanShrink(fills[node.outputs[0]]);
    if (fills_mask) node.op.attributes().Set("value", Shrunk(*FillerOf(node)));
    for (ValueId& input : node.inputs) {
      if (input == kNoValue || !graph.value(input).abstract.constant || !CanShrink(fills[input])) continue;
      if (!twins.contains(input)) twins[input] = rewriter.AddConstant(Shrunk(graph.value(input).abstract.constant));
      input = twins[input];
    }
    if (fills_mask || node.inputs != graph.node(id).inputs) rewriter.Replace(id, std::move(node));
  }
  return std::move(rewriter).Finish();
}

}  // namespace opexpand::decoders
