// A run of consecutive nodes whose shapes all follow from what is known at its start, planned for all such shapes at
// once.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "opexpand/executor/growth.h"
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
  std::vector<NodeId> last_use;    // The node count, for an output.
  std::vector<bool> from_shapes;   // Its contents depend on shapes and constants only.
  std::vector<bool> is_parameter;  // It leads to a size, an index or the like.

  std::vector<Growth> growths;

  // Whether a plan should assume the contents that a value has: it is shape arithmetic, so they rarely change.
  bool IsShapeLike(ValueId value, const Tensor& tensor) const {
    return from_shapes[value] && tensor.element_count() <= Abstract::kMaxElements;
  }
};

struct Stage {
  NodeId end = 0;      // The first node that is not in it.
  bool grows = false;  // It appends to the graph's caches where they lie.
  SizeProgram sizes;
  std::optional<Schedule> schedule;
  // Values of the prepared graph.
  ValueIds inputs;                                  // One for each input of the schedule.
  std::vector<std::pair<ValueId, SlotId>> outputs;  // One for each output of the schedule.
  std::vector<std::pair<ValueId, SlotId>> folded_outputs;
};

// The longest stage from node `begin` on, for values like those in the frame. It may be empty.
std::shared_ptr<const Stage> PlanStage(const PreparedGraph& source, NodeId begin, bool grows, const Frame& frame,
                                       const Services& services);

}  // namespace opexpand::inline internal
