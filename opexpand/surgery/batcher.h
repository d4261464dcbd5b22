// Emits, for all rows of a batch, what a graph computes for one.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/surgery/batch_rules.h"

namespace opexpand::batching {

class Batcher {
 public:
  // It borrows both.
  Batcher(const BatchAxis& batch, const Context& context) : batch_(batch), context_(context) {}

  // `values` has an entry for each value of the inferred graph. Those of its inputs and captures are given, and the
  // rest are filled in. Throws, naming the node, where rows can't be stacked.
  void Fill(const Graph& graph, RowsList& values);

 private:
  RowsList OfGraph(const Graph& graph, const RowsList& inputs, const RowsList& captures);
  RowsList OfNode(const Call& call, const RowsList& inputs, const RowsList& captures, const std::vector<bool>& wanted);
  RowsList Through(const Rule& rule, const Step& step, const std::vector<bool>& wanted);
  RowsList ByAnyRule(const Step& step, const std::vector<bool>& wanted);

  const BatchAxis& batch_;
  const Context& context_;
  Strings expanding_;  // The forms of the calls whose expansions are being batched.
};

}  // namespace opexpand::batching
