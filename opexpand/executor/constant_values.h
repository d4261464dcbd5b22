// The values that follow from constants alone, but that lowering has left as nodes since they are large.
#pragma once

#include <vector>

#include "opexpand/executor/stage.h"
#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

class ConstantValues {
 public:
  // The graph may grow, but what it has must stay.
  ConstantValues(const Graph& graph, const Services& services);

  const Graph& graph() const { return graph_; }
  bool Has(ValueId value) const { return value < std::ssize(is_constant_) && is_constant_[value]; }
  // Keeps nothing. A tensor that is lent stays so.
  Tensor Evaluate(ValueId value) const { return Evaluate(ValueIds{value})[0]; }
  std::vector<Tensor> Evaluate(const ValueIds& values) const;
  // As a Cast would give it.
  Tensor Converted(const Tensor& tensor, DType dtype) const;

 private:
  const Graph& graph_;
  const Services& services_;
  std::vector<bool> is_constant_;
};

// Makes constants of those that other nodes read, and drops the nodes that gave them.
Graph FoldConstantValues(Graph graph, const Services& services);

}  // namespace opexpand::inline internal
