// The interface through which every node's types are inferred.
#pragma once

#include <string_view>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand {

using Abstracts = std::vector<Abstract>;

// Implementations may be called from several threads at once.
class ExpanderInfer {
 public:
  virtual ~ExpanderInfer() = default;

  // One abstract for each of call.outputs, absent ones included. What can't be told stays unknown; operands that no
  // run could accept throw an invalid-input Error that starts with the op's name.
  virtual Abstracts Infer(const Call& call) const = 0;

  virtual const Abstract& GetAbstract(const Graph& graph, ValueId value) const { return graph.value(value).abstract; }
  virtual Shape GetShape(const Graph& graph, ValueId value) const { return GetAbstract(graph, value).shape; }
  virtual DType GetDtype(const Graph& graph, ValueId value) const { return GetAbstract(graph, value).dtype; }
};

// Infers one node of the graph and stores its outputs' abstracts. Where inference can't tell even the dtype or rank
// after an undeclared op, the types that the file declares stand in.
void InferNode(Graph& graph, NodeId node, const ExpanderInfer& infer);

// Infers every node afresh, subgraphs too, from the abstracts of the inputs, captures and initializers. An error names
// the node.
void InferGraph(Graph& graph, const ExpanderInfer& infer);

// A copy of the call's subgraph `attribute` whose inputs and captures have abstracts that hold in every run of it:
// for a Loop or Scan, in every iteration. Its nodes are yet to be inferred.
Graph BindSubgraph(const Call& call, std::string_view attribute, const ExpanderInfer& infer);

}  // namespace opexpand
