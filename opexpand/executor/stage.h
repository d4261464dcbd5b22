// A run of consecutive nodes whose shapes all follow from what is known at its start, planned for those shapes.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "opexpand/executor/plan_cache.h"
#include "opexpand/executor/schedule.h"

namespace opexpand::inline internal {

// What all the programs of one executor share.
struct Services {
  Context context;
  const KernelRegistry& kernels;
  ExecutorOptions options;
};

// A lowered graph, with what planning a stage needs to know beyond it.
struct PreparedGraph {
  Graph graph;
  std::vector<Prepared> kernels;  // By node; empty for an If, a Loop and a node that is yet to be lowered.
  // By value.
  std::map<ValueId, PackedFactor> packed;
  std::vector<NodeId> last_use;   // The node count, for an output.
  std::vector<bool> from_shapes;  // Its contents depend on shapes and constants only.

  // Whether a plan should assume the contents that a value has: it is shape arithmetic, so they rarely change.
  bool IsShapeLike(ValueId value, const Tensor& tensor) const {
    return from_shapes[value] && tensor.element_count() <= Abstract::kMaxElements;
  }
};

// Where a caller wants a value to be written.
struct Destination {
  ValueId value;
  Tensor* tensor;
};

// Among destinations that are sorted by value. Null if it has none.
Tensor* DestinationOf(ValueId value, std::span<const Destination> destinations);

struct Stage {
  NodeId end;  // The first node that is not in it.
  std::vector<Assumption> assumptions;
  Schedule schedule;
  // Values of the prepared graph.
  ValueIds inputs;   // One for each input of the schedule.
  ValueIds outputs;  // One for each output of the schedule.
  std::vector<std::pair<ValueId, Tensor>> folded_outputs;
  std::vector<std::pair<DType, Ints>> output_types;

  // Leaves in the frame all that later nodes need. The destinations are sorted by value.
  void Run(Frame& frame, std::span<const Destination> destinations, Workspace& workspace) const;
};

// The longest stage from node `begin` on and before `limit`, for the values in the frame. It may be empty.
Stage PlanStage(const PreparedGraph& source, NodeId begin, NodeId limit, const Frame& frame, const Services& services);

}  // namespace opexpand::inline internal
