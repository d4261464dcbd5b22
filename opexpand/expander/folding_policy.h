// Decides which nodes of a graph that is being lowered are worth folding.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "opexpand/expander/legaliser.h"

namespace opexpand::inline internal {

class FoldingPolicy {
 public:
  // `uses` counts the uses of each of the graph's values.
  FoldingPolicy(const Graph& graph, const std::vector<int>& uses, Legaliser& legaliser)
      : graph_(graph), uses_(uses), legaliser_(legaliser) {}

  // The node's wanted outputs, if it should fold.
  std::optional<std::vector<Tensor>> Fold(const Node& node, const std::vector<bool>& wanted, bool legal);

  // The contents of a value that could have folded, but was left to run time to keep the model small. No tensor for
  // any other value.
  Tensor Force(ValueId value);

 private:
  const Tensor* Latent(ValueId value) const;
  bool HasKnownInputs(const Node& node) const;
  std::optional<std::vector<Tensor>> Compute(const Node& node, const std::vector<bool>& wanted);
  int64_t BytesFreed(const Node& node) const;
  bool ExpandsToLess(const Call& call, const std::vector<bool>& wanted, int64_t bytes);

  const Graph& graph_;
  const std::vector<int>& uses_;
  Legaliser& legaliser_;
  std::unordered_map<ValueId, Tensor> latent_;
};

}  // namespace opexpand::inline internal
