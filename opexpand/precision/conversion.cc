#include "opexpand/precision/conversion.h"

#include "opexpand/expander/lower.h"
#include "opexpand/infer/expander_infer.h"
#include "opexpand/ir/error.h"
#include "opexpand/precision/float_policy.h"
#include "opexpand/precision/retype.h"

namespace opexpand::inline internal {
namespace {

void ListNodes(const Graph& graph, const PrecisionPlan& plan, std::vector<KeptWide>& kept) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (!plan.why_kept[id].empty()) kept.push_back({graph.Label(node), node.op.name(), plan.why_kept[id]});
  }
  for (const auto& [place, inner] : plan.subgraphs) {
    ListNodes(graph.node(place.first).op.GraphAttr(place.second), inner, kept);
  }
}

bool Infers(Graph& graph, const ExpanderInfer& infer) {
  try {
    InferGraph(graph, infer);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Inference passes over a branch that is invalid for these shapes.
bool HasInvalidBranch(const Graph& graph, const ExpanderInfer& infer) {
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Graph inner = node.op.GraphAttr(name);
      if (!Infers(inner, infer) || HasInvalidBranch(inner, infer)) return true;
    }
  }
  return false;
}

}  // namespace

void CheckConversions(const TypeMap& types) {
  for (const auto& [from, to] : types) {
    if (!(IsFloat(from) && IsFloat(to)) && !(kIndexTypes.contains(from) && kIndexTypes.contains(to))) {
      ThrowInvalid("can't convert {} to {}: only a float type to another, or int64 and int32 to each other", from, to);
    }
  }
}

void InferReachable(Graph& graph, const Context& context) {
  if (Infers(graph, context.infer) && !HasInvalidBranch(graph, context.infer)) return;
  graph = Lower(graph, context, {.legality = [](const Call&) { return std::optional<std::string>(); }}).graph;
}

ConvertedGraph ConvertSafely(const Evidence& evidence, const TypeMap& types, const Context& context) {
  const Graph& graph = evidence.graph;
  const PrecisionPlan plan = PlanPrecision(evidence, types);
  std::vector<KeptWide> kept;
  for (const GraphInput& input : graph.inputs) {
    if (plan.stays[input.value]) {
      kept.push_back({graph.value(input.value).name, "input", "the narrower type would change it"});
    }
  }
  ListNodes(graph, plan, kept);
  for (const GraphOutput& output : graph.outputs) {
    if (plan.stays[output.value]) kept.push_back({output.name, "output", "the narrower type would change it"});
  }
  return {ConvertByPlan(graph, types, plan, context), std::move(kept)};
}

}  // namespace opexpand::inline internal
