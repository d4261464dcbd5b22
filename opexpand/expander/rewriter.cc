#include "opexpand/expander/rewriter.h"

#include <algorithm>

#include "opexpand/expander/apply_rule.h"
#include "opexpand/expander/successor.h"
#include "opexpand/ir/order.h"

namespace opexpand {

void Rewriter::Redirect(ValueId& value) const {
  while (value != kNoValue && value < std::ssize(stand_ins_) && stand_ins_[value] != kNoValue) {
    value = stand_ins_[value];
  }
}

const Node& Rewriter::node(NodeId id) {
  Node& redirected = graph_.node(id);
  for (ValueIds* operands : {&redirected.inputs, &redirected.captures}) {
    for (ValueId& operand : *operands) Redirect(operand);
  }
  return redirected;
}

bool Rewriter::Expand(NodeId id, std::string_view name, const RuleBody& body) {
  const Node& expanded = node(id);
  const Call call = graph_.CallOf(expanded);
  const Rule rule{.op = expanded.op.name(), .name = std::string(name), .body = body, .opset = kNewestOpset};
  std::vector<bool> wanted;
  ValueIds results;
  for (const ValueId output : expanded.outputs) {
    wanted.push_back(output != kNoValue);
    if (output != kNoValue) results.push_back(output);
  }
  Graph patch;
  try {
    patch = BuildPatch(rule, call, wanted, context_.ops, context_.infer);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    return false;
  }
  WithContext([&] { return graph_.Describe(expanded); }, [&] { CheckResults(patch, call, wanted); });
  Splice(id, std::move(patch), expanded.Operands(), std::move(results), rule.id());
  return true;
}

void Rewriter::Splice(NodeId id, Graph patch, ValueIds operands, ValueIds results, std::string rule) {
  patches_.insert_or_assign(id, Patch{std::move(patch), std::move(operands), std::move(results), std::move(rule)});
  changed_ = true;
}

void Rewriter::Forward(ValueId value, ValueId stand_in) {
  Redirect(stand_in);
  if (stand_in == value) return;
  if (value >= std::ssize(stand_ins_)) stand_ins_.resize(graph_.value_count(), kNoValue);
  stand_ins_[value] = stand_in;
  changed_ = true;
}

ValueId Rewriter::AddValue(GraphValue value) {
  changed_ = true;
  return graph_.AddValue(std::move(value));
}

void Rewriter::Replace(NodeId id, Node node) {
  for (const ValueId output : node.outputs) {
    if (output != kNoValue) graph_.value(output).producer = id;
  }
  graph_.node(id) = std::move(node);
  changed_ = true;
}

NodeId Rewriter::Insert(Node node) {
  changed_ = inserted_ = true;
  return graph_.AddNode(std::move(node));
}

void Rewriter::SetInterface(std::vector<GraphInput> inputs, ValueIds captures, std::vector<GraphOutput> outputs) {
  graph_.inputs = std::move(inputs);
  graph_.captures = std::move(captures);
  graph_.outputs = std::move(outputs);
  changed_ = true;
}

Graph Rewriter::Patched() {
  Successor next(graph_);
  for (const NodeId id : TopologicalOrder(graph_)) {
    const auto patch = patches_.extract(id);
    if (patch.empty()) {
      next.Copy(graph_.node(id));
      continue;
    }
    auto& [body, operands, results, rule] = patch.mapped();
    for (ValueId& operand : operands) Redirect(operand);
    next.Splice(body, operands, results, graph_.node(id), rule);
  }
  return std::move(next).Finish();
}

// Without patches the graph is edited in place, since a second one would be the peak of a rewrite's memory.
Graph Rewriter::Finish() && {
  if (!changed_) return std::move(graph_);
  for (NodeId id = 0; id < graph_.node_count(); ++id) node(id);
  for (GraphOutput& output : graph_.outputs) Redirect(output.value);
  if (!patches_.empty()) return RemoveDeadNodes(Patched());
  return RemoveDeadNodes(inserted_ ? SortTopologically(std::move(graph_)) : std::move(graph_));
}

bool RewriteThroughout(Graph& graph, const Context& context, const GraphPass& pass) {
  bool changed = false;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Attributes& attributes = graph.node(id).op.attributes();
    for (const auto& [name, attribute] : attributes) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Graph body = **attribute.As<Subgraph>();
      if (!RewriteThroughout(body, context, pass)) continue;
      attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
      changed = true;
    }
  }
  Rewriter rewriter(std::move(graph), context);
  pass(rewriter);
  changed |= rewriter.changed();
  graph = std::move(rewriter).Finish();
  return changed;
}

}  // namespace opexpand
