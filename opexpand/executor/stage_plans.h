// The plans of the stage that begins at one node, and how one runs.
#pragma once

#include <span>
#include <utility>

#include "opexpand/executor/stage.h"

namespace opexpand::inline internal {

// Where a caller wants a value to be written.
struct Destination {
  ValueId value;
  Tensor* tensor;
};

// A stage, for the sizes of one run.
struct SizedStage {
  std::shared_ptr<const Stage> stage;
  std::vector<Assumption> assumptions;
  SizedSchedule schedule;
  std::vector<Tensor> folded_outputs;
  std::vector<std::pair<DType, Ints>> output_types;

  // Leaves in the frame all that later nodes need. The destinations are sorted by value. One of a stage that grows
  // takes any shape.
  void Run(Frame& frame, std::span<const Destination> destinations, Workspace& workspace) const;
};

// For several threads.
class StagePlans {
 public:
  // Calls use(stage) with the one for the frame's sizes.
  template <class Use>
  void With(const PreparedGraph& source, NodeId begin, bool grows, const Frame& frame, const Services& services,
            Workspace& workspace, const Use& use) {
    if (const std::shared_ptr<const SizedStage> same = Find(grows, frame)) return use(*same);
    const std::shared_ptr<SizedStage> sized = Fit(source, begin, grows, frame, services, workspace);
    use(std::as_const(*sized));
    Share(sized);
  }

  // Plans the graph's first stage for later runs with such inputs. It runs no step, and reads no input's contents.
  void PlanAhead(const PreparedGraph& source, const Frame& frame, const Services& services);

 private:
  std::shared_ptr<const SizedStage> Find(bool grows, const Frame& frame);
  std::shared_ptr<SizedStage> Fit(const PreparedGraph& source, NodeId begin, bool grows, const Frame& frame,
                                  const Services& services, Workspace& workspace);
  void Share(const std::shared_ptr<SizedStage>& sized);
  // The one for its last sizes, unless another thread runs that; or else a new one with the same kernels.
  std::shared_ptr<SizedStage> TakeOver(const std::shared_ptr<const Stage>& stage);
  // Null if the stage does not hold for these inputs.
  std::shared_ptr<SizedStage> Resize(const std::shared_ptr<const Stage>& stage, const Frame& frame,
                                     const Services& services, Workspace& workspace);

  RecentPlans<Stage, 16> stages_;      // They differ in which sizes are 0, 1 or equal.
  RecentPlans<SizedStage, 16> sized_;  // One for each, and more only while several threads run it.
};

}  // namespace opexpand::inline internal
