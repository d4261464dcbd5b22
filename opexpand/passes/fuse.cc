#include "opexpand/passes/fuse.h"

#include <algorithm>
#include <map>
#include <set>

#include "opexpand/expander/match.h"
#include "opexpand/expander/pattern.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand {
namespace {

struct Replacement {
  const Pattern* pattern;
  Match match;
  Graph patch;
};

void CollectOps(const Graph& graph, std::set<std::string_view>& ops) {
  for (const Node& node : graph.nodes()) {
    if (!node.origin) ops.insert(node.op.name());
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* body = attribute.As<Subgraph>()) CollectOps(**body, ops);
    }
  }
}

// Nullopt if the pattern declines, or its replacement is illegal or of another type.
std::optional<Graph> BuildReplacement(const Pattern& pattern, const Match& match, const Graph& graph, ValueId root,
                                      const Context& context, const Legality& legality) {
  Graph patch;
  try {
    Emitter e(context.ops, context.infer);
    Values variables;
    for (const ValueId variable : match.variables) variables.push_back(e.Input("", graph.value(variable).abstract));
    patch = e.Finish(pattern.replacement(e, variables));
  } catch (const Error&) {
    return std::nullopt;
  } catch (const std::exception& exception) {
    ThrowUnsupported("pattern {} ({}) threw at {}: {}", pattern.name, pattern.location,
                     graph.Describe(graph.node(graph.value(root).producer)), exception.what());
  }
  const Abstract& before = graph.value(root).abstract;
  const Abstract& after = patch.value(patch.outputs[0].value).abstract;
  const bool same_type = after.dtype == before.dtype && after.shape.has_rank() == before.shape.has_rank() &&
                         Both(after.shape, before.shape);
  const bool legal =
      std::ranges::none_of(patch.nodes(), [&](const Node& node) { return legality(patch.CallOf(node)).has_value(); });
  return same_type && legal ? std::optional(std::move(patch)) : std::nullopt;
}

// From the last node to the first, so that the longest match wins.
std::map<NodeId, Replacement> FindReplacements(const Graph& graph, const Context& context, const Legality& legality) {
  std::map<NodeId, Replacement> replacements;
  const std::vector<int> uses = graph.UseCounts();
  std::vector<bool> taken(graph.nodes().size());
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    if (taken[id] || node.outputs.size() != 1 || node.outputs[0] == kNoValue) continue;
    for (const Pattern& pattern : context.patterns->all()) {
      std::optional<Match> match = MatchAt(pattern.sought, graph, uses, node.outputs[0]);
      if (!match) continue;
      std::optional<Graph> patch = BuildReplacement(pattern, *match, graph, node.outputs[0], context, legality);
      if (!patch) continue;
      for (const NodeId covered : match->nodes) taken[covered] = true;
      replacements.emplace(id, Replacement{&pattern, *std::move(match), *std::move(patch)});
      break;
    }
  }
  return replacements;
}

}  // namespace

bool MayFuse(const Graph& graph, const Context& context) {
  if (context.patterns == nullptr) return false;
  std::set<std::string_view> ops;
  CollectOps(graph, ops);
  const auto present = [&](const Node& node) { return IsProductOp(node.op) || ops.contains(node.op.name()); };
  return std::ranges::any_of(context.patterns->all(), [&](const Pattern& pattern) {
    return std::ranges::all_of(pattern.sought.nodes(), present);
  });
}

Graph Fuse(Graph graph, const Context& context, const Legality& legality, std::vector<Fusion>& fusions) {
  RewriteThroughout(graph, context, [&](Rewriter& rewriter) {
    const Graph& source = rewriter.graph();
    for (auto& [id, replacement] : FindReplacements(source, context, legality)) {
      auto& [pattern, match, patch] = replacement;
      rewriter.Splice(id, std::move(patch), match.variables, source.node(id).outputs, "pattern/" + pattern->name);
      Fusion& fusion = fusions.emplace_back(pattern->name);
      for (const NodeId covered : match.nodes) fusion.nodes.push_back(source.Label(source.node(covered)));
    }
  });
  return graph;
}

bool passes::Fuse(RewriteState& state) {
  if (!state.inferred() || !MayFuse(state.graph(), state.context)) return false;
  // An op with a preferred rule is fused in order to be spelt anew, in the way that the backend knows.
  const Legality legality = [&, legal = state.LegalityAt(RewriteState::Strictness::kBeforeFitting)](const Call& call) {
    const auto is_for_op = [&](const std::string& rule) { return rule.starts_with(call.op.name() + "/"); };
    return std::ranges::any_of(state.target.preferred_rules(), is_for_op) ? std::nullopt : legal(call);
  };
  state.SetGraph(opexpand::Fuse(state.TakeGraph(), state.context, legality, state.fusions));
  return true;
}

}  // namespace opexpand
