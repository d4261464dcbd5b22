// Steps in the order in which they run, with a place in memory for all that they read and write.
#pragma once

#include <span>
#include <vector>

#include "opexpand/executor/step.h"

namespace opexpand::inline internal {

// What one run needs for itself. It only grows, so a warm run allocates nothing.
struct Workspace {
  Tensor arena;
  std::vector<void*> bases;     // Before a run: the graph's inputs, then its outputs.
  std::vector<void*> operands;  // Of all the steps.
  Profiler* profiler = nullptr;
};

class Schedule {
 public:
  // With `parallel`, steps that are independent and large enough run at the same time.
  Schedule(Graph graph, Steps steps, bool parallel);

  void Run(Workspace& workspace) const;

 private:
  // Steps that don't depend on each other. Waves run one after another, and are the clock of the memory plan.
  struct Wave {
    std::vector<int> tasks;   // For any thread.
    std::vector<int> direct;  // For the calling thread: tiny steps, and at most one ordered step.
  };

  // An index into Workspace::bases, and an offset in bytes from there.
  struct Place {
    int base;
    int64_t offset;
  };

  // Returns the wave of each step.
  std::vector<int> FormWaves(bool parallel);
  void PlaceOperands(const ValueIds& results, const std::vector<int>& wave_of_step);
  void RunWave(const Wave& wave, Workspace& workspace) const;
  void RunStep(int index, Workspace& workspace) const;

  Graph graph_;
  std::vector<Step> steps_;
  std::vector<Wave> waves_;
  std::vector<Place> places_;        // For each step: its reads, its writes, its scratch memory.
  std::vector<size_t> first_place_;  // By step.
  std::vector<void*> fixed_bases_;   // Null, for absent operands; then the constants.
  int64_t arena_bytes_ = 0;
};

}  // namespace opexpand::inline internal
