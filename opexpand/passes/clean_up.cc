// The pass that shortens the chains of Cast, Reshape and Transpose that form where expansions meet. A chain changes
// only if a rule emitted part of it, and only into legal nodes.
#include "opexpand/emitter/simplify.h"
#include "opexpand/ir/readers.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

bool InvolvesRule(const Node& node, const Graph& graph) {
  const Node* producer = node.inputs.empty() ? nullptr : ProducerOf(graph, node.inputs[0]);
  return node.origin || (producer != nullptr && producer->origin);
}

}  // namespace

bool CleanUp(RewriteState& state) {
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kFinal);
  state.Apply([&](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = rewriter.node(id);
      std::optional<Node> shorter = InvolvesRule(node, graph) ? SkippingProducer(node, graph) : std::nullopt;
      if (!shorter) continue;
      if (PassedInput(graph.CallOf(*shorter))) {
        rewriter.Forward(node.outputs[0], shorter->inputs[0]);
      } else if (!legality(graph.CallOf(*shorter))) {
        rewriter.Replace(id, *std::move(shorter));
      }
    }
  });
  return true;
}

}  // namespace opexpand::inline internal::passes
