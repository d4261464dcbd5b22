// Appends to a graph without repeating itself: equal constants and equal pure nodes are one value. Sizes that only
// share a name are not, since exporters give unrelated dims one name.
#pragma once

#include <string>
#include <unordered_map>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

class GraphBuilder {
 public:
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }

  ValueId Constant(const Tensor& tensor);

  // The outputs of a node that computes the same as this one, whose own outputs only say which are present.
  const ValueIds* FindTwin(const Node& node) const;
  // Gives the node an output value for each of `outputs` that it has room for, and appends it.
  const ValueIds& Append(Node node, std::vector<GraphValue> outputs);

 private:
  Graph graph_;
  std::unordered_map<std::string, ValueId> constants_;
  std::unordered_map<size_t, NodeId> twins_;  // By the hash of their form, to save memory.
};

}  // namespace opexpand::inline internal
