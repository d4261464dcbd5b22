// The pass that applies the guards that a target prefers: rules that keep their op, and that nothing else would choose.
#include <algorithm>

#include "opexpand/ir/readers.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

std::vector<const Rule*> GuardsOf(const RewriteState& state) {
  std::vector<const Rule*> guards;
  for (const std::string& id : state.target.preferred_rules()) {
    for (const Rule* rule : state.context.rules.RulesFor(id.substr(0, id.find('/')))) {
      if (rule->id() == id && rule->keeps_op && rule->only_if_preferred) guards.push_back(rule);
    }
  }
  return guards;
}

// ONNX text keeps only the name of a node, and not where it came from.
bool IsGuarded(const Node& node, const Rule& guard) {
  return node.origin ? node.origin->rule.find(guard.id()) != std::string::npos
                     : node.name.find(Format("/{}/{}_", guard.name, guard.op)) != std::string::npos;
}

// A backend runs such a node on the codes, and a guard would come between them.
bool IsElementwiseUnit(const Graph& graph, const Node& node, const std::vector<NodeId>& readers) {
  const Node* producer = ProducerOf(graph, node.inputs[0]);
  return node.op.Is(OpTrait::kElementwise) && producer != nullptr && producer->op.Is(OpTrait::kDequantizes) &&
         readers.size() == 1 && readers[0] != kNoNode && graph.node(readers[0]).op.Is(OpTrait::kQuantizes);
}

}  // namespace

bool Guard(RewriteState& state) {
  const std::vector<const Rule*> guards = GuardsOf(state);
  if (guards.empty()) return false;
  const Legality legality = state.LegalityAt(state.strictness);
  const bool changed = state.Apply([&](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    const std::vector<std::vector<NodeId>> readers = Readers(graph);
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      const auto found = std::ranges::find(guards, node.op.name(), &Rule::op);
      if (found == guards.end() || legality(graph.CallOf(node))) continue;
      const Rule& guard = **found;
      if (IsGuarded(node, guard)) continue;
      if (node.outputs[0] != kNoValue && IsElementwiseUnit(graph, node, readers[node.outputs[0]])) continue;
      if (rewriter.Expand(id, guard.name, guard.body) && !node.origin) {
        state.decisions.push_back({graph.Label(node),
                                   guard.op,
                                   Format("on {}, it needs a guard", state.target.name()),
                                   Decision::Outcome::kExpanded,
                                   {guard.id()}});
      }
    }
  });
  // What the guards emit may be illegal.
  if (changed) state.Lower();
  return changed;
}

}  // namespace opexpand::inline internal::passes
