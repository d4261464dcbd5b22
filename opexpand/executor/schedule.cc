#include "opexpand/executor/schedule.h"

#include <algorithm>

#include <oneapi/tbb/task_group.h>

#include "opexpand/executor/arena.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/loops/threads.h"

namespace opexpand::inline internal {
namespace {

// How many waves a step may move ahead of its turn. More finds more to run at once, and keeps more values alive.
constexpr int kLookAhead = 4;

bool IsWorthATask(const Graph& graph, const Step& step) {
  int64_t bytes = 0;
  for (const ValueId value : step.writes) bytes += value == kNoValue ? 0 : ByteCount(graph.value(value).abstract);
  return bytes >= kTaskCost / 2;
}

}  // namespace

Schedule::Schedule(Graph graph, Steps steps, bool parallel) : graph_(std::move(graph)), steps_(std::move(steps.steps)) {
  PlaceOperands(steps.results, FormWaves(parallel));
}

std::vector<int> Schedule::FormWaves(bool parallel) {
  std::vector<int> wave_of_step;
  std::vector<int> ready(graph_.value_count());  // The first wave that may read each value.
  int next_ordered = 0;
  for (const Step& step : steps_) {
    int wave = std::max(0, static_cast<int>(waves_.size()) - (parallel ? kLookAhead : 0));
    for (const Location& read : step.reads) wave = std::max(wave, read.value == kNoValue ? 0 : ready[read.value]);
    if (step.ordered) {
      wave = std::max(wave, next_ordered);
      next_ordered = wave + 1;
    }
    for (const ValueId value : step.writes) {
      if (value != kNoValue) ready[value] = wave + 1;
    }
    if (wave == std::ssize(waves_)) waves_.emplace_back();
    const bool task = parallel && !step.ordered && IsWorthATask(graph_, step);
    (task ? waves_[wave].tasks : waves_[wave].direct).push_back(static_cast<int>(wave_of_step.size()));
    wave_of_step.push_back(wave);
  }
  // The calling thread takes one task itself, unless it is to wait in an ordered step.
  for (Wave& wave : waves_) {
    if (wave.tasks.empty() || std::ranges::any_of(wave.direct, [&](int step) { return steps_[step].ordered; })) {
      continue;
    }
    wave.direct.push_back(wave.tasks.back());
    wave.tasks.pop_back();
  }
  return wave_of_step;
}

void Schedule::PlaceOperands(const ValueIds& results, const std::vector<int>& wave_of_step) {
  // The bases are: inputs, outputs, the arena, and the fixed ones.
  constexpr int kNone = -1;
  std::vector<int> base_of(graph_.value_count(), kNone);
  int bases = 0;
  for (const GraphInput& input : graph_.inputs) base_of[input.value] = bases++;
  for (const ValueId result : results) base_of[result] = bases++;
  const int arena = bases++;
  const int absent = bases++;
  fixed_bases_ = {nullptr};

  // One block for each value, then one for each step's scratch memory.
  std::vector<Block> blocks(graph_.value_count());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const int wave = wave_of_step[i];
    for (const ValueId value : steps_[i].writes) {
      if (value != kNoValue && base_of[value] == kNone) {
        blocks[value] = {ByteCount(graph_.value(value).abstract), wave, wave};
      }
    }
    for (const Location& read : steps_[i].reads) {
      if (read.value != kNoValue) blocks[read.value].last = std::max(blocks[read.value].last, wave);
    }
    blocks.push_back({static_cast<int64_t>(steps_[i].kernel.scratch_bytes), wave, wave});
  }
  const ArenaPlan plan = PlanArena(blocks);
  arena_bytes_ = plan.bytes;

  const auto place = [&](Location location) -> Place {
    if (location.value == kNoValue) return {absent, 0};
    int& base = base_of[location.value];
    if (Tensor& constant = graph_.value(location.value).abstract.constant; constant && base == kNone) {
      base = bases++;
      fixed_bases_.push_back(constant.mutable_data());
    }
    return base == kNone ? Place{arena, plan.offsets[location.value] + location.offset} : Place{base, location.offset};
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    first_place_.push_back(places_.size());
    for (const Location& read : steps_[i].reads) places_.push_back(place(read));
    for (const ValueId value : steps_[i].writes) places_.push_back(place({value}));
    places_.push_back({arena, plan.offsets[graph_.value_count() + i]});
  }
}

void Schedule::Run(Workspace& workspace) const {
  if (!workspace.arena || std::ssize(workspace.arena.bytes()) < arena_bytes_) {
    workspace.arena = {};
    workspace.arena = Tensor::Allocate(DType::kUInt8, {arena_bytes_});
  }
  workspace.bases.push_back(workspace.arena.mutable_data());
  workspace.bases.insert(workspace.bases.end(), fixed_bases_.begin(), fixed_bases_.end());
  workspace.operands.resize(places_.size());
  std::ranges::transform(places_, workspace.operands.begin(), [&](Place place) {
    return static_cast<std::byte*>(workspace.bases[place.base]) + place.offset;
  });
  for (const Wave& wave : waves_) {
    InterruptionCheck::Poll();
    RunWave(wave, workspace);
  }
}

void Schedule::RunWave(const Wave& wave, Workspace& workspace) const {
  const auto run_here = [&](const std::vector<int>& steps) {
    for (const int step : steps) RunStep(step, workspace);
  };
  if (wave.tasks.empty() || workspace.profiler != nullptr || !StartThreads()) {
    run_here(wave.tasks);
    run_here(wave.direct);
    return;
  }
  tbb::task_group tasks;
  for (const int step : wave.tasks) tasks.run([this, step, &workspace] { RunStep(step, workspace); });
  // Not run_and_wait, which would skip an ordered step once a task has failed. If this throws, ~task_group waits.
  run_here(wave.direct);
  tasks.wait();
}

void Schedule::RunStep(int index, Workspace& workspace) const {
  const Step& step = steps_[index];
  void** reads = &workspace.operands[first_place_[index]];
  void** writes = reads + step.reads.size();
  const auto run = [&] {
    WithContext([&] { return DescribeSource(graph_, graph_.node(step.nodes.back())); },
                [&] { step.kernel.run({{reads, writes}, {writes, step.writes.size()}, writes[step.writes.size()]}); });
  };
  if (workspace.profiler == nullptr) return run();
  const auto result = std::ranges::find_if(step.writes, [](ValueId value) { return value != kNoValue; });
  workspace.profiler->Time(graph_, step.nodes,
                           result == step.writes.end() ? Abstract() : graph_.value(*result).abstract, run, step.remark);
}

}  // namespace opexpand::inline internal
