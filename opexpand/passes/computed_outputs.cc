// The pass for a backend that fails on an output which is just an input: it is negated twice, which is exact.
#include "opexpand/ir/readers.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {

bool ComputeOutputs(RewriteState& state) {
  if (!state.target.demands().computed_outputs) return false;
  Rewriter rewriter(state.TakeGraph(), state.context);
  const Graph& graph = rewriter.graph();
  std::vector<GraphOutput> outputs = graph.outputs;
  for (GraphOutput& output : outputs) {
    const ValueId source = PastIdentities(graph, output.value);
    const GraphValue& input = graph.value(source);
    const bool is_input = input.producer == kNoNode && !input.abstract.constant;
    if (!is_input || !IsFloat(input.abstract.dtype) || input.name == output.name) continue;
    const auto origin = std::make_shared<const Origin>(output.name, "Identity", "Identity/computed");
    output.value = source;
    for (int step = 0; step < 2; ++step) {
      const ValueId negated = rewriter.AddValue({.abstract = input.abstract.type()});
      rewriter.Insert({.op = Operation(state.context.ops.Get("Neg")),
                       .inputs = {output.value},
                       .outputs = {negated},
                       .name = Format("{}/computed/Neg_{}", output.name, step),
                       .origin = origin});
      output.value = negated;
    }
  }
  const bool changed = rewriter.changed();
  if (changed) rewriter.SetInterface(graph.inputs, graph.captures, std::move(outputs));
  state.SetGraph(std::move(rewriter).Finish());
  state.fitted |= changed;
  return changed;
}

}  // namespace opexpand::inline internal::passes
