// A lowered graph that can be run: stages, and between them the nodes whose shapes depend on data.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "opexpand/executor/stage_plans.h"
#include "opexpand/executor/weight_packing.h"
#include "opexpand/expander/lower.h"

namespace opexpand::inline internal {

// Lowers to the ops that have kernels, If and Loop.
Lowered LowerToKernels(const Graph& graph, const Services& services);
// False if a node is blocked for a reason that no input can remove.
bool MayRun(const Lowered& lowered);

// Several threads may run it at once, each with its own frame and workspace.
class Program {
 public:
  // Nodes that are still blocked are lowered when they are reached. `captures_from_shapes` has a flag for each capture.
  Program(Graph lowered, const Services& services, LoadedTensors& loaded,
          const std::vector<bool>& captures_from_shapes = {});
  ~Program();

  const Graph& graph() const { return prepared_.graph; }
  // Holds the constants.
  Frame NewFrame() const;
  // Plans the first stage for the frame, while an idle thread plans it for the other kind of batch. Without such a
  // thread, or for a graph with caches, effects or a user's ops, it does nothing.
  void PlanBothBatches(const Frame& frame, Workspace& workspace) const;
  // The frame must hold the inputs and captures, which stay in it. Afterwards it holds the outputs too.
  void Run(Frame& frame, Workspace& workspace, std::span<const Destination> destinations = {}) const;
  const std::vector<Growth>& growths() const { return prepared_.growths; }
  // The same, with a cache for each growth, which goes from its past to its present. Of a past, the frame needs only
  // the shape. Returns false, and does nothing, unless the graph is one stage.
  bool RunGrowing(Frame& frame, Workspace& workspace, std::span<Grown> caches) const;
  // Lets go of all that a run has put in the frame.
  void Clear(Frame& frame) const;

 private:
  struct LateNode;
  struct NodeState;

  void Prepare(NodeId id, LoadedTensors& loaded);
  void Release(NodeId begin, NodeId end, Frame& frame) const;
  // From the node at which a stage has ended. Returns the next node to run.
  NodeId RunBetweenStages(NodeId first, Frame& frame, Workspace& workspace) const;
  // Each gives a tensor for each of the node's outputs.
  std::vector<Tensor> RunAlone(NodeId id, Frame& frame, Workspace& workspace) const;
  std::vector<Tensor> RunKernel(NodeId id, const Frame& frame, Workspace& workspace) const;
  std::shared_ptr<const LateNode> LowerLate(NodeId id, const Frame& frame) const;

  const Services& services_;
  PreparedGraph prepared_;
  ValueIds constants_;
  ValueIds variables_;
  ValueIds by_last_use_;  // Values that nodes compute.
  mutable std::vector<NodeState> states_;
};

}  // namespace opexpand::inline internal
