// Steps in the order in which they run, with a place in memory for all that they read and write.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "opexpand/executor/arena.h"
#include "opexpand/executor/shelves.h"
#include "opexpand/executor/step.h"
#include "opexpand/loops/chores.h"
#include "opexpand/loops/read_ahead.h"

namespace opexpand::inline internal {

// What one run needs for itself. It only grows, so a warm run allocates nothing.
struct Workspace {
  Tensor arena;
  Tensor scratch;               // For the steps of one wave.
  std::vector<void*> bases;     // Before a run: the graph's inputs, then its outputs.
  std::vector<void*> operands;  // Of all the steps.
  Profiler* profiler = nullptr;
  std::vector<Workspace> of_team;  // For loops that run side by side.
};

struct SizedKernels {
  Unknowns unknowns;  // That they were made for.
  std::vector<std::shared_ptr<const SizedKernel>> by_recipe;
};

// A schedule's kernels and places, for one set of sizes.
struct SizedSchedule {
  SizedKernels kernels;
  Ints block_bytes;   // In the arena.
  Ints block_starts;  // There, or in what is kept.
  Ints offsets;
  std::vector<void*> bases;     // Those after the arena.
  std::vector<Tensor> numbers;  // What some of them point to.
  std::vector<bool> is_task;    // By step.
  int64_t arena_bytes = 0;
  Tensor kept;  // If set, what the prologue gives, which then runs only once.
  // While these make kernels, it belongs to the run for which it was made.
  std::vector<int> chore_of_recipe;  // Negative if its kernel is there.
  std::unique_ptr<Chores> chores;
};

class Schedule {
 public:
  // With `parallel`, steps that are independent and large enough run at the same time.
  Schedule(SymbolicGraph source, Steps steps, const Unknowns& example, bool parallel);

  // Nullopt if a step does not hold for these sizes. It keeps the kernels of `sized` that stay the same, if any, and
  // may leave others to chores.
  std::optional<SizedSchedule> Resize(const Sizing& sizing, SizedSchedule sized, Workspace& workspace) const;
  void Run(const SizedSchedule& sized, Workspace& workspace) const;
  // Makes the kernels of regions and products, for the sake of the code that they leave to the process.
  void Rehearse(const Sizing& sizing) const;

 private:
  using RecipeIds = boost::container::small_vector<int, 16>;

  // Steps that don't depend on each other. Waves run one after another, and are the clock of the memory plan.
  struct Wave {
    std::vector<int> steps;
    int64_t weights_end = 0;  // In the reading list; 0 if it has none.
  };

  // All that a new size asks of each recipe, side by side.
  struct SharedRecipe {
    int step;  // The first that has it.
    bool reads_slots;
    Dependence dependence;
  };

  // A value that a step writes.
  struct Block {
    int bits;  // An index into `bits_`.
    int step;
    bool is_ordered;
  };

  struct Place {
    int base;        // An index into Workspace::bases.
    int block;       // Negative unless it lies in the arena.
    int offset = 0;  // An index into `offsets_`.
  };

  // These give the wave of each step.
  void FormPrologue(const ValueIds& results, std::vector<int>& wave_of_step);
  void FormWaves(std::vector<int>& wave_of_step);
  // Returns when each block is in use.
  std::vector<Lifetime> PlaceOperands(const ValueIds& results, const std::vector<int>& wave_of_step);
  int AddFixedBase(ValueId value);
  void ListWeights();
  void MakeKernel(int recipe, const Sizing& sizing, std::shared_ptr<const SizedKernel>& kernel) const;
  bool RemakeKernels(const Sizing& sizing, SizedSchedule& sized) const;
  void LeaveToChores(const RecipeIds& recipes, const Sizing& sizing, SizedSchedule& sized) const;
  ArenaPlan PlanArena(const Ints& bytes) const;
  void PlanMemory(const Sizing& sizing, SizedSchedule& sized) const;
  void RunWaves(std::span<const Wave> waves, const SizedSchedule& sized, Workspace& workspace) const;
  void ReadyKernels(std::span<const int> wave, const SizedSchedule& sized, Workspace& workspace) const;
  void RunWave(std::span<const int> wave, const SizedSchedule& sized, Workspace& workspace) const;
  void RunStep(int index, const SizedSchedule& sized, Workspace& workspace) const;

  SymbolicGraph source_;
  std::vector<Step> steps_;
  bool parallel_;
  std::vector<int> recipe_of_step_;
  std::vector<SharedRecipe> recipes_;
  std::vector<Wave> waves_;
  std::shared_ptr<const ReadingList> weights_;  // Null if they stay in the caches.
  size_t prologue_waves_ = 0;                   // The first ones, whose steps read nothing but constants and sizes.
  std::vector<Block> blocks_;
  std::vector<int> outliving_prologue_;  // Of those.
  std::vector<Block> results_;           // And whatever else is written that has no block of its own.
  // Each is here once, as layers repeat them.
  std::vector<Size> bits_;
  std::vector<SizeSum> offsets_;
  ArenaPlanner arena_;
  std::optional<Shelves> shelves_;
  int arena_base_ = 0;               // Those before it are the inputs and outputs.
  std::vector<Place> places_;        // For each step: its reads, its writes, its scratch memory.
  std::vector<size_t> first_place_;  // By step, and then their end.
  std::vector<void*> fixed_bases_;   // Those after the arena, as far as they are the same for all sizes.
  std::vector<std::pair<size_t, SlotId>> number_bases_;  // The others, which are of numbers.
};

}  // namespace opexpand::inline internal
