#include "opexpand/executor/stage_plans.h"

#include <algorithm>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

void SizedStage::Run(Frame& frame, std::span<const Destination> destinations, Workspace& workspace) const {
  for (size_t i = 0; i < folded_outputs.size(); ++i) frame[stage->folded_outputs[i].first] = folded_outputs[i];
  workspace.bases.clear();
  for (const ValueId input : stage->inputs) workspace.bases.push_back(frame[input].mutable_data());
  for (size_t i = 0; i < output_types.size(); ++i) {
    const ValueId value = stage->outputs[i].first;
    const auto& [dtype, sizes] = output_types[i];
    const auto wanted = std::ranges::lower_bound(destinations, value, {}, &Destination::value);
    if (wanted != destinations.end() && wanted->value == value &&
        (stage->grows || (wanted->tensor->dtype() == dtype && wanted->tensor->sizes() == sizes))) {
      frame[value] = *wanted->tensor;
    } else {
      frame[value] = Tensor::Allocate(dtype, sizes);
    }
    workspace.bases.push_back(frame[value].mutable_data());
  }
  stage->schedule->Run(schedule, workspace);
}

std::shared_ptr<const SizedStage> StagePlans::Find(bool grows, const Frame& frame) {
  return sized_.Find(
      [&](const SizedStage& sized) { return sized.stage->grows == grows && AllHold(sized.assumptions, frame); });
}

void StagePlans::PlanAhead(const PreparedGraph& source, const Frame& frame, const Services& services) {
  const std::shared_ptr<const Stage> stage = PlanStage(source, 0, false, frame, services);
  const std::optional<Sizing> sizing = Sizing::Of(stage->sizes, frame, services.context.infer);
  if (!sizing) return;
  stage->schedule->Rehearse(*sizing);
  stages_.Add(stage);
}

void StagePlans::Share(const std::shared_ptr<SizedStage>& sized) {
  if (const std::unique_ptr<Chores> chores = std::move(sized->schedule.chores)) chores->AwaitAll();
  sized_.Add(sized);
}

std::shared_ptr<SizedStage> StagePlans::Fit(const PreparedGraph& source, NodeId begin, bool grows, const Frame& frame,
                                            const Services& services, Workspace& workspace) {
  for (const std::shared_ptr<const Stage>& stage : stages_.All()) {
    if (auto sized = stage->grows == grows ? Resize(stage, frame, services, workspace) : nullptr) {
      stages_.Find([&](const Stage& other) { return &other == stage.get(); });
      return sized;
    }
  }
  auto sized = Resize(stages_.Add(PlanStage(source, begin, grows, frame, services)), frame, services, workspace);
  if (!sized) ThrowUnsupported("inference gives other shapes each time that it is asked");
  return sized;
}

std::shared_ptr<SizedStage> StagePlans::TakeOver(const std::shared_ptr<const Stage>& stage) {
  const auto earlier = sized_.Take([&](const SizedStage& other) { return other.stage == stage; });
  // Reading the count orders nothing, but the release of `earlier` puts this thread after the runs that have let go.
  if (earlier.use_count() == 1) return std::const_pointer_cast<SizedStage>(earlier);
  return std::make_shared<SizedStage>(SizedStage{stage, {}, {earlier ? earlier->schedule.kernels : SizedKernels()}});
}

std::shared_ptr<SizedStage> StagePlans::Resize(const std::shared_ptr<const Stage>& stage, const Frame& frame,
                                               const Services& services, Workspace& workspace) {
  const std::optional<Sizing> sizing = Sizing::Of(stage->sizes, frame, services.context.infer);
  if (!sizing) return nullptr;
  std::shared_ptr<SizedStage> sized = TakeOver(stage);
  std::optional<SizedSchedule> schedule = stage->schedule->Resize(*sizing, std::move(sized->schedule), workspace);
  if (!schedule) return nullptr;
  sized->schedule = *std::move(schedule);
  sized->assumptions.clear();
  for (const auto& [value, slot] : stage->sizes.inputs)
    sized->assumptions.emplace_back(value, frame[value], stage->sizes.slots[slot].is_number);
  sized->folded_outputs.clear();
  for (const auto& [value, slot] : stage->folded_outputs) sized->folded_outputs.push_back((*sizing)[slot].constant);
  sized->output_types.clear();
  for (const auto& [value, slot] : stage->outputs) {
    const SizeSlot& type = stage->sizes.slots[slot];
    sized->output_types.emplace_back(type.abstract.dtype, ValuesOf(type.sizes, sizing->unknowns()));
  }
  return sized;
}

}  // namespace opexpand::inline internal
