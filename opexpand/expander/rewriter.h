// How a pass turns a graph into its successor. The pass reads the graph and states its edits, in any order. The
// rewriter then redirects readers, orders and names the new nodes, and drops the dead ones.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "opexpand/expander/context.h"
#include "opexpand/expander/rule.h"

namespace opexpand {

// For one graph, which must be inferred. Ids and references into graph() stay valid until Finish().
class Rewriter {
 public:
  Rewriter(Graph graph, const Context& context) : graph_(std::move(graph)), context_(context) {}

  const Context& context() const { return context_; }
  // With what was added, inserted and replaced so far. A patch shows only in the successor.
  const Graph& graph() const { return graph_; }
  // The node, reading the stand-ins of values that were forwarded.
  const Node& node(NodeId id);
  bool changed() const { return changed_; }

  // Puts what a rule's body emits in the place of the node. If the body declines, returns false and changes nothing.
  bool Expand(NodeId id, std::string_view name, const RuleBody& body);
  // Puts a patch there, which reads `operands` and gives `results`. Its nodes are named after the node and `rule`.
  void Splice(NodeId id, Graph patch, ValueIds operands, ValueIds results, std::string rule);
  // All that read the value read the stand-in instead.
  void Forward(ValueId value, ValueId stand_in);

  // For edits node by node. A node becomes the producer of its outputs.
  ValueId AddValue(GraphValue value);
  ValueId AddConstant(Tensor tensor) { return AddValue({.abstract = Abstract::Of(std::move(tensor))}); }
  void Replace(NodeId id, Node node);
  NodeId Insert(Node node);
  void Infer(NodeId id) { InferNode(graph_, id, context_.infer); }
  void SetInterface(std::vector<GraphInput> inputs, ValueIds captures, std::vector<GraphOutput> outputs);

  Graph Finish() &&;

 private:
  struct Patch {
    Graph graph;
    ValueIds operands;
    ValueIds results;
    std::string rule;
  };

  void Redirect(ValueId& value) const;
  Graph Patched();

  Graph graph_;
  const Context& context_;
  ValueIds stand_ins_;  // By value, as far as any was forwarded.
  std::map<NodeId, Patch> patches_;
  bool changed_ = false;
  bool inserted_ = false;
};

using GraphPass = std::function<void(Rewriter& rewriter)>;

// Runs the pass on each subgraph, innermost first, and then on the graph. Returns whether it changed any.
bool RewriteThroughout(Graph& graph, const Context& context, const GraphPass& pass);

}  // namespace opexpand
