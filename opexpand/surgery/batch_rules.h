// The rules that make a node, written for one row, compute all rows.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "opexpand/expander/rule.h"
#include "opexpand/surgery/batch_axis.h"

namespace opexpand::batching {

using RowsList = std::vector<Rows>;

// Emits a whole inferred graph for all rows.
using GraphBatcher = std::function<RowsList(const Graph& graph, const RowsList& inputs, const RowsList& captures)>;

// One node, of which an operand varies from row to row.
struct Step {
  const BatchAxis& batch;
  Emitter& e;
  const Operation& op;
  const Call& call;  // For one row.
  RowsList inputs;
  RowsList captures;
  size_t output_count;  // Without the optional ones at the end that nothing reads.
  const GraphBatcher& batch_graph;
  // Batches, in the place of the node, what the body emits for one row.
  std::function<RowsList(const RuleBody& body)> through;

  bool Has(size_t index) const { return call.Has(index); }
  const Shape& OutputRow(size_t index = 0) const;
  // An axis of input 0, counted from the start.
  int64_t Axis(int64_t axis) const { return NormalizeAxis(axis, inputs[0].rank()); }
  // These decline if the input varies, and the second unless its contents are known.
  Value Shared(size_t index) const;
  Ints FixedInts(size_t index) const;

  // The op once more, with these inputs and attributes changed. The other inputs must be shared.
  Values Again(const std::map<size_t, Value>& changed, const Attributes& attributes = {}) const;
  RowsList Results(const Frame& frame, const Values& values) const;
};

// Gives a result for each output, or declines.
using BatchRule = RowsList (*)(const Step& step);

// Each returns null for an op that is not of its family.
BatchRule ArithmeticRule(const Operation& op);
BatchRule MovementRule(const Operation& op);
BatchRule LayerRule(const Operation& op);
BatchRule ControlFlowRule(const Operation& op);

// For an op that acts along its attribute `axis`, and may drop it as `keepdims` says.
RowsList AlongAxis(const Step& step);

// Of those that vary, the one that would cost most to move.
const Rows& Largest(const RowsList& operands);

}  // namespace opexpand::batching
