#include "opexpand/passes/fuse.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "opexpand/expander/match.h"
#include "opexpand/expander/pattern.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/target/form_text.h"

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

// Nullopt if the pattern declines, or its replacement is of another type.
std::optional<Graph> BuildReplacement(const Pattern& pattern, const Match& match, const Graph& graph, ValueId root,
                                      const Context& context) {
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
  return same_type ? std::optional(std::move(patch)) : std::nullopt;
}

// Whether a match is to give way to its replacement.
using Approval = std::function<bool(const Graph& graph, const Match& match, const Graph& patch)>;

bool IsLegal(const Graph& patch, const Legality& legality) {
  return std::ranges::none_of(patch.nodes(),
                              [&](const Node& node) { return legality(patch.CallOf(node)).has_value(); });
}

// The forms of the nodes, sorted, and then that of the last.
Strings SpellingOf(const Graph& graph, std::vector<NodeId> nodes) {
  std::ranges::sort(nodes);
  Strings forms;
  for (const NodeId id : nodes) forms.push_back(FormText(graph.CallOf(graph.node(id))));
  if (!forms.empty()) std::sort(forms.begin(), forms.end() - 1);
  return forms;
}

// An op with a preferred rule is fused in order to be spelt anew, in the way that the backend knows.
bool WouldBeRespelt(const RewriteState& state, const Graph& graph, const Match& match, const Graph& patch) {
  const Strings& preferred = state.target.preferred_rules();
  const auto has_preferred_rule = [&](const Node& node) {
    return std::ranges::any_of(preferred,
                               [&](const std::string& rule) { return rule.starts_with(node.op.name() + "/"); });
  };
  if (std::ranges::none_of(patch.nodes(), has_preferred_rule)) return false;
  const Lowered respelt =
      Lower(patch, state.context,
            {.legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting), .preferred_rules = preferred});
  std::vector<NodeId> all(respelt.graph.node_count());
  std::iota(all.begin(), all.end(), 0);
  return respelt.complete() && SpellingOf(respelt.graph, all) != SpellingOf(graph, match.nodes);
}

// From the last node to the first, so that the longest match wins.
std::map<NodeId, Replacement> FindReplacements(const Graph& graph, const Context& context, const Approval& approves) {
  std::map<NodeId, Replacement> replacements;
  const std::vector<int> uses = graph.UseCounts();
  std::vector<bool> taken(graph.nodes().size());
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    if (taken[id] || node.outputs.size() != 1 || node.outputs[0] == kNoValue) continue;
    for (const Pattern& pattern : context.patterns->all()) {
      std::optional<Match> match = MatchAt(pattern.sought, graph, uses, node.outputs[0]);
      if (!match) continue;
      std::optional<Graph> patch = BuildReplacement(pattern, *match, graph, node.outputs[0], context);
      if (!patch || !approves(graph, *match, *patch)) continue;
      for (const NodeId covered : match->nodes) taken[covered] = true;
      replacements.emplace(id, Replacement{&pattern, *std::move(match), *std::move(patch)});
      break;
    }
  }
  return replacements;
}

Graph FuseApproved(Graph graph, const Context& context, const Approval& approves, std::vector<Fusion>& fusions) {
  RewriteThroughout(graph, context, [&](Rewriter& rewriter) {
    const Graph& source = rewriter.graph();
    for (auto& [id, replacement] : FindReplacements(source, context, approves)) {
      auto& [pattern, match, patch] = replacement;
      rewriter.Splice(id, std::move(patch), match.variables, source.node(id).outputs, "pattern/" + pattern->name);
      Fusion& fusion = fusions.emplace_back(pattern->name);
      for (const NodeId covered : match.nodes) fusion.nodes.push_back(source.Label(source.node(covered)));
    }
  });
  return graph;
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
  const Approval is_legal = [&](const Graph&, const Match&, const Graph& patch) { return IsLegal(patch, legality); };
  return FuseApproved(std::move(graph), context, is_legal, fusions);
}

bool passes::Fuse(RewriteState& state) {
  if (!state.inferred() || !MayFuse(state.graph(), state.context)) return false;
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  const Approval approves = [&](const Graph& graph, const Match& match, const Graph& patch) {
    return IsLegal(patch, legality) || WouldBeRespelt(state, graph, match, patch);
  };
  state.SetGraph(FuseApproved(state.TakeGraph(), state.context, approves, state.fusions));
  return true;
}

}  // namespace opexpand
