// Builds the successor of a graph node by node, for the legaliser and the Rewriter: each is copied over, or replaced
// by constants or a patch.
#pragma once

#include <span>
#include <string>

#include "opexpand/emitter/graph_builder.h"

namespace opexpand::inline internal {

// Ids that are passed in are the source's. The source may gain nodes and values meanwhile.
class Successor {
 public:
  explicit Successor(const Graph& source);

  const Graph& graph() const { return builder_.graph(); }
  // What stands for a source value.
  ValueId Map(ValueId value);

  // A node that a rule emitted is merged with an earlier twin. Others stay as they are.
  void Copy(Node node);
  void ReplaceByConstant(ValueId value, const Tensor& tensor);
  // Copies in a patch that reads `operands` (its inputs, then its captures) and computes `results`. With a `rule`, the
  // patch's nodes are named after that rule and the source node, and record both.
  void Splice(const Graph& patch, std::span<const ValueId> operands, std::span<const ValueId> results,
              const Node& replaced, const std::string& rule);

  // Dead nodes are still in it.
  Graph Finish() &&;

 private:
  ValueId& Slot(ValueId value);
  void Bind(ValueId value, ValueId successor);
  ValueIds Add(Node node, const Graph& owner);

  const Graph& source_;
  GraphBuilder builder_;
  ValueIds mapped_;
};

}  // namespace opexpand::inline internal
