#include "opexpand/passes/fuse.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "opexpand/expander/match.h"
#include "opexpand/expander/pattern.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/walk.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/target/form_text.h"

namespace opexpand {
namespace {

// Without the nodes that a rule has emitted, which never match.
std::set<std::string_view> OpsIn(const Graph& graph) {
  std::set<std::string_view> ops;
  ForEachNode(graph, [&](const Graph&, const Node& node) {
    if (!node.origin) ops.insert(node.op.name());
  });
  return ops;
}

// One of the pattern's nodes whose op is not among `ops`; null if there is none.
const Node* AbsentNode(const Pattern& pattern, const std::set<std::string_view>& ops) {
  for (const Node& node : pattern.sought.nodes()) {
    if (!IsProductOp(node.op) && !ops.contains(node.op.name())) return &node;
  }
  return nullptr;
}

// For each pattern, the place where it came nearest to being fused.
class NearestMisses {
 public:
  void Note(const Pattern& pattern, const Graph& graph, const Node& root, const Miss& miss) {
    Miss& nearest = misses_[pattern.name];
    if (miss.nodes > nearest.nodes) nearest = {miss.nodes, Format("at {}, {}", graph.Describe(root), miss.why)};
  }

  void Tell(const std::vector<Fusion>& fusions, const std::function<void(const std::string&)>& trace) const {
    for (const auto& [name, miss] : misses_) {
      if (miss.nodes == 0 || std::ranges::count(fusions, name, &Fusion::pattern) > 0) continue;
      trace(Format("pattern {} is not fused; its nearest miss is {}", name, miss.why));
    }
  }

 private:
  std::map<std::string, Miss> misses_;
};

// Nullopt, with the reason, if the pattern declines or its replacement is of another type.
std::optional<Graph> BuildReplacement(const Pattern& pattern, const Match& match, const Graph& graph, ValueId root,
                                      const Context& context, std::string& why_not) {
  Graph patch;
  try {
    Emitter e(context.ops, context.infer);
    Values variables;
    for (const ValueId variable : match.variables) variables.push_back(e.Input("", graph.value(variable).abstract));
    patch = e.Finish(pattern.replacement(e, variables));
  } catch (const Error& error) {
    why_not = Format("its replacement declines: {}", error.what());
    return std::nullopt;
  } catch (const std::exception& exception) {
    ThrowUnsupported("pattern {} ({}) threw at {}: {}", pattern.name, pattern.location,
                     graph.Describe(*ProducerOf(graph, root)), exception.what());
  }
  const Abstract& before = graph.value(root).abstract;
  const Abstract& after = patch.value(patch.outputs[0].value).abstract;
  const bool same_type = after.dtype == before.dtype && after.shape.has_rank() == before.shape.has_rank() &&
                         Both(after.shape, before.shape);
  if (!same_type) why_not = Format("its replacement gives {}, not {}", after, before);
  return same_type ? std::optional(std::move(patch)) : std::nullopt;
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
bool WouldBeRespelt(const RewriteState& state, const Graph& graph, const std::vector<NodeId>& nodes,
                    const Graph& patch) {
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
  return respelt.complete() && SpellingOf(respelt.graph, all) != SpellingOf(graph, nodes);
}

// From the last node to the first, so that the longest match wins. The fusions are listed in the graph's order.
void FuseApproved(Rewriter& rewriter, const FusionApproval& approves, std::vector<Fusion>& fusions,
                  NearestMisses* misses) {
  const Graph& graph = rewriter.graph();
  const Context& context = rewriter.context();
  const std::vector<int> uses = graph.UseCounts();
  const std::set<std::string_view> ops = misses != nullptr ? OpsIn(graph) : std::set<std::string_view>();
  const int64_t earlier = std::ssize(fusions);
  std::vector<bool> taken(graph.nodes().size());
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    if (taken[id] || node.outputs.size() != 1 || node.outputs[0] == kNoValue) continue;
    for (const Pattern& pattern : context.patterns->all()) {
      Miss miss;
      std::optional<Match> match =
          MatchAt(pattern.sought, graph, uses, node.outputs[0], misses != nullptr ? &miss : nullptr);
      std::optional<Graph> patch;
      if (match) {
        miss = {SIZE_MAX, "its replacement is not legal on the target"};
        patch = AtNode([&] { return graph.Describe(node); },
                       [&] { return BuildReplacement(pattern, *match, graph, node.outputs[0], context, miss.why); });
      }
      if (!match || !patch || !approves(graph, match->nodes, *patch)) {
        if (misses != nullptr && AbsentNode(pattern, ops) == nullptr) misses->Note(pattern, graph, node, miss);
        continue;
      }
      rewriter.Splice(id, *std::move(patch), match->variables, node.outputs, "pattern/" + pattern.name);
      Fusion& fusion = fusions.emplace_back(pattern.name);
      for (const NodeId covered : match->nodes) {
        taken[covered] = true;
        fusion.nodes.push_back(graph.Label(graph.node(covered)));
      }
      break;
    }
  }
  std::reverse(fusions.begin() + earlier, fusions.end());
}

void TellOfAbsentOps(const Graph& graph, const Context& context, const std::function<void(const std::string&)>& trace) {
  if (context.patterns == nullptr) return;
  const std::set<std::string_view> ops = OpsIn(graph);
  Strings hopeless;
  for (const Pattern& pattern : context.patterns->all()) {
    if (const Node* node = AbsentNode(pattern, ops)) {
      hopeless.push_back(Format("{} ({})", pattern.name, node->op.name()));
    }
  }
  if (!hopeless.empty()) trace("these patterns need an op that the model lacks: " + Join(hopeless));
}

}  // namespace

bool MayFuse(const Graph& graph, const Context& context) {
  if (context.patterns == nullptr) return false;
  const std::set<std::string_view> ops = OpsIn(graph);
  return std::ranges::any_of(context.patterns->all(),
                             [&](const Pattern& pattern) { return AbsentNode(pattern, ops) == nullptr; });
}

Graph Fuse(Graph graph, const Context& context, const Legality& legality, std::vector<Fusion>& fusions) {
  const FusionApproval is_legal = [&](const Graph&, const std::vector<NodeId>&, const Graph& patch) {
    return IsLegal(patch, legality);
  };
  RewriteThroughout(graph, context, [&](Rewriter& rewriter) { FuseApproved(rewriter, is_legal, fusions, nullptr); });
  return graph;
}

void FuseIf(Rewriter& rewriter, const FusionApproval& approves, std::vector<Fusion>& fusions) {
  FuseApproved(rewriter, approves, fusions, nullptr);
}

bool passes::Fuse(RewriteState& state) {
  const auto& trace = state.options.lowering.trace;
  if (trace) TellOfAbsentOps(state.graph(), state.context, trace);
  if (!state.inferred() || !MayFuse(state.graph(), state.context)) return false;
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  const FusionApproval approves = [&](const Graph& graph, const std::vector<NodeId>& nodes, const Graph& patch) {
    return IsLegal(patch, legality) || WouldBeRespelt(state, graph, nodes, patch);
  };
  NearestMisses misses;
  state.Apply([&](Rewriter& rewriter) { FuseApproved(rewriter, approves, state.fusions, trace ? &misses : nullptr); });
  misses.Tell(state.fusions, trace);
  return true;
}

}  // namespace opexpand
