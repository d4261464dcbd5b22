#include "opexpand/expander/fit.h"

#include <algorithm>

#include "opexpand/expander/apply_rule.h"
#include "opexpand/expander/axis_groups.h"
#include "opexpand/expander/convert.h"
#include "opexpand/expander/merge_axes.h"
#include "opexpand/expander/splice.h"
#include "opexpand/infer/broadcast.h"
#include "opexpand/ir/order.h"
#include "opexpand/ir/walk.h"

namespace opexpand {
namespace {

// Applies a pass to the subgraphs, innermost first, and then to the graph.
Graph Throughout(Graph graph, const std::function<Graph(Graph)>& pass) {
  TransformSubgraphs(graph, [&](Graph body) { return Throughout(std::move(body), pass); });
  return RemoveDeadNodes(pass(std::move(graph)));
}

// Sizes without names can't be shown equal, so there the node counts as done once all its inputs are expanded.
bool NeedsExpands(const Graph& graph, const Node& node) {
  if (!Broadcasts(node.op.name()) || node.inputs.size() < 2) return false;
  const auto is_expanded = [&](ValueId input) {
    const NodeId producer = graph.value(input).producer;
    return producer != kNoNode && graph.node(producer).op.name() == "Expand";
  };
  const auto is_like_first = [&](ValueId input) {
    return input == node.inputs[0] ||
           ProvablyEqual(graph.value(input).abstract.shape, graph.value(node.inputs[0]).abstract.shape);
  };
  return BroadcastsImplicitly(graph.CallOf(node)) ||
         !(std::ranges::all_of(node.inputs, is_like_first) || std::ranges::all_of(node.inputs, is_expanded));
}

Values WithExpandedInputs(Emitter& e, const Op& op, const Shape& shape) {
  const auto is_full = [&](Value input) { return ProvablyEqual(input.shape(), shape); };
  const auto found = std::ranges::find_if(op.Inputs(), is_full);
  Value full = found != op.Inputs().end() ? *found : op.Input(0);
  for (size_t i = 1; found == op.Inputs().end() && i < op.Inputs().size(); ++i) {
    full = e.Expand(full, e.Emit("Shape", {op.Input(i)}));
  }
  std::vector<Operand> inputs;
  for (const Value input : op.Inputs()) {
    const bool is_base = found == op.Inputs().end() && inputs.empty();
    inputs.emplace_back(is_base ? full : is_full(input) ? input : e.Expand(input, e.Emit("Shape", {full})));
  }
  return e.Emit(op, inputs, {}, 1);
}

Graph MakeBroadcastsExplicit(const Graph& graph, const Context& context) {
  Successor next(graph);
  for (const Node& node : graph.nodes()) {
    if (!NeedsExpands(graph, node)) {
      next.Copy(node);
      continue;
    }
    const Call call = graph.CallOf(node);
    const Rule rule{.op = node.op.name(), .name = "explicit-broadcast", .body = [&](Emitter& e, const Op& op) {
                      return WithExpandedInputs(e, op, call.Output(0).shape);
                    }};
    next.Splice(BuildPatch(rule, call, {true}, context.ops, context.infer), node.inputs, node.outputs, node, rule.id());
  }
  return std::move(next).Finish();
}

bool IsAboveRank(const Call& call, int64_t max_rank) {
  const auto is_above = [&](const Abstract* value) {
    return value != nullptr && value->shape.has_rank() && value->shape.rank() > max_rank;
  };
  return std::ranges::any_of(call.inputs, is_above) || std::ranges::any_of(call.outputs, is_above);
}

}  // namespace

std::optional<Graph> FitGraph(const Graph& graph, const GraphDemands& demands, const Context& context,
                              std::vector<Decision>& decisions) {
  std::optional<Graph> fitted;
  const auto mend = [&](const char* rule, const std::string& why, const auto& needs_it, const auto& pass) {
    const Graph& current = fitted ? *fitted : graph;
    bool needed = false;
    ForEachNode(current, [&](const Graph& owner, const Node& node) {
      if (!needs_it(owner, node)) return;
      needed = true;
      if (node.origin) return;
      const std::string& op = node.op.name();
      decisions.push_back({owner.Label(node), op, why, Decision::Outcome::kExpanded, {Format("{}/{}", op, rule)}});
    });
    if (needed) fitted = pass(current);
  };
  if (const std::optional<int64_t> rank = demands.max_rank) {
    const auto needs_it = [&](const Graph& owner, const Node& node) {
      return IsAboveRank(owner.CallOf(node), *rank) && merging::CanMergeAxes(owner.CallOf(node), *rank);
    };
    mend("merged-axes", Format("its rank is above {}", *rank), needs_it, [&](const Graph& whole) {
      return Throughout(whole, [&](Graph part) { return MergeAxes(std::move(part), *rank, context); });
    });
  }
  if (demands.explicit_broadcasts) {
    mend("explicit-broadcast", "it may broadcast", NeedsExpands, [&](const Graph& whole) {
      return Throughout(whole, [&](const Graph& part) { return MakeBroadcastsExplicit(part, context); });
    });
  }
  if (const TypeMap& types = demands.replaced_types; !types.empty()) {
    const auto needs_it = [&](const Graph& owner, const Node& node) {
      return HasReplacedTypes(owner.CallOf(node), types);
    };
    mend("narrowed", "it has a forbidden type", needs_it,
         [&](const Graph& whole) { return ConvertTypes(whole, types, Interface::kKept, context); });
  }
  return fitted;
}

bool HasReplacedTypes(const Call& call, const TypeMap& types) {
  for (const bool input : {true, false}) {
    const auto& values = input ? call.inputs : call.outputs;
    for (size_t i = 0; i < values.size() && call.op.name() != "Cast"; ++i) {
      if (values[i] != nullptr && ConvertedType(call, input, i, types) != values[i]->dtype) return true;
    }
  }
  return false;
}

bool BroadcastsImplicitly(const Call& call) {
  return Broadcasts(call.op.name()) &&
         std::ranges::any_of(call.inputs, [&](const Abstract* input) { return input->shape != call.Input(0).shape; });
}

}  // namespace opexpand
