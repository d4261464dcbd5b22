#include "opexpand/executor/schedule.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/loops/crew.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/loops/thread_scratch.h"
#include "opexpand/loops/threads.h"

namespace opexpand::inline internal {
namespace {

// How many waves a step may move ahead of its turn. More finds more to run at once, and keeps more values alive.
constexpr int kLookAhead = 4;
// A prologue that gives more runs each time, rather than have its results kept with a plan.
constexpr int64_t kMostKeptBytes = int64_t{8} << 20;

// Fewer weights than this stay in the cache from run to run, so reading them ahead gains nothing.
constexpr int64_t kMostCachedBytes = int64_t{16} << 20;

// A larger arena stays in no cache, wherever its blocks lie.
constexpr int64_t kMostShelvedBytes = int64_t{256} << 20;
// A smaller one is not worth the time to look for a tighter plan.
constexpr int64_t kHarmlessBytes = int64_t{2} << 20;

constexpr int kNone = -1;
// The bases after the arena's.
constexpr int kKeptBase = 1;
constexpr int kAbsentBase = 2;

bool IsFixed(const SymbolicGraph& source, ValueId value) {
  return source.graph.value(value).abstract.constant || source.numbers.contains(value) || source.panels.contains(value);
}

// For each value, the step of the only read in the last wave that reads it; or kNone.
std::vector<int> LastReaders(const Graph& graph, const std::vector<Step>& steps, const std::vector<int>& wave_of_step) {
  std::vector<int> waves(graph.value_count(), kNone);
  std::vector<int> readers(graph.value_count(), kNone);
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const Location& read : steps[i].reads) {
      if (read.value == kNoValue || wave_of_step[i] < waves[read.value]) continue;
      readers[read.value] = std::exchange(waves[read.value], wave_of_step[i]) < wave_of_step[i] ? i : kNone;
    }
  }
  return readers;
}

template <class T>
int IndexOf(const T& item, std::map<T, int>& indices, std::vector<T>& items) {
  const auto [entry, is_new] = indices.try_emplace(item, items.size());
  if (is_new) items.push_back(item);
  return entry->second;
}

}  // namespace

Schedule::Schedule(SymbolicGraph source, Steps steps, const Unknowns& example, bool parallel)
    : source_(std::move(source)), steps_(std::move(steps.steps)), parallel_(parallel) {
  std::unordered_map<std::string, int> recipes;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const auto [entry, is_new] = recipes.try_emplace(steps_[i].recipe.key(), recipes_.size());
    recipe_of_step_.push_back(entry->second);
    if (is_new) {
      recipes_.push_back({i, steps_[i].recipe.reads_slots(), steps_[i].recipe.dependence()});
    } else {
      steps_[i].recipe = Recipe();
    }
  }
  std::vector<int> wave_of_step(steps_.size(), kNone);
  FormPrologue(steps.results, wave_of_step);
  FormWaves(wave_of_step);
  const std::vector<Lifetime> lifetimes = PlaceOperands(steps.results, wave_of_step);
  arena_ = ArenaPlanner(lifetimes);
  if (parallel) {
    Ints bits;
    for (const Block& block : blocks_) bits.push_back(bits_[block.bits].At(example));
    shelves_ = Shelves::For(lifetimes, bits);
  }
  ListWeights();
}

void Schedule::FormPrologue(const ValueIds& results, std::vector<int>& wave_of_step) {
  const Graph& graph = source_.graph;
  std::vector<bool> is_early(graph.value_count());
  std::vector<bool> is_result(graph.value_count());
  for (const ValueId result : results) is_result[result] = true;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const Step& step = steps_[i];
    const auto is_ready = [&](const Location& read) {
      return read.value == kNoValue || is_early[read.value] || IsFixed(source_, read.value);
    };
    if (!std::ranges::all_of(step.reads, is_ready) ||
        std::ranges::any_of(step.nodes, [&](NodeId id) { return graph.node(id).op.effect() != Effect::kPure; }) ||
        std::ranges::any_of(step.writes, [&](ValueId value) { return value != kNoValue && is_result[value]; })) {
      continue;
    }
    for (const ValueId value : step.writes) {
      if (value != kNoValue) is_early[value] = true;
    }
    wave_of_step[i] = static_cast<int>(prologue_waves_++);
    waves_.push_back({{i}});
  }
}

void Schedule::FormWaves(std::vector<int>& wave_of_step) {
  std::vector<int> ready(source_.graph.value_count());  // The first wave that may read each value.
  int next_ordered = 0;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (wave_of_step[i] != kNone) continue;
    const Step& step = steps_[i];
    int wave =
        std::max(static_cast<int>(prologue_waves_), static_cast<int>(waves_.size()) - (parallel_ ? kLookAhead : 0));
    for (const Location& read : step.reads) wave = std::max(wave, read.value == kNoValue ? 0 : ready[read.value]);
    if (step.ordered) {
      wave = std::max(wave, next_ordered);
      next_ordered = wave + 1;
    }
    for (const ValueId value : step.writes) {
      if (value != kNoValue) ready[value] = wave + 1;
    }
    if (wave == std::ssize(waves_)) waves_.emplace_back();
    waves_[wave].steps.push_back(i);
    wave_of_step[i] = wave;
  }
}

std::vector<Lifetime> Schedule::PlaceOperands(const ValueIds& results, const std::vector<int>& wave_of_step) {
  const Graph& graph = source_.graph;
  std::vector<int> base_of(graph.value_count(), kNone);
  for (const GraphInput& input : graph.inputs) base_of[input.value] = arena_base_++;
  for (const ValueId result : results) base_of[result] = arena_base_++;

  std::vector<int> block_of(graph.value_count(), kNone);
  std::vector<Lifetime> lifetimes;
  std::map<Size, int> known_bits;
  const std::vector<int> last_reader = LastReaders(graph, steps_, wave_of_step);
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const int wave = wave_of_step[i];
    for (const ValueId value : steps_[i].writes) {
      if (value == kNoValue) continue;
      const int bits = IndexOf(source_.CountOf(value) * BitWidth(graph.value(value).abstract.dtype), known_bits, bits_);
      if (base_of[value] != kNone) {
        // To append to a cache is little work.
        if (steps_[i].nodes.empty() || !source_.rooms.contains(steps_[i].nodes[0]))
          results_.push_back({bits, i, steps_[i].ordered});
        continue;
      }
      // What the prologue gives may be kept for later runs.
      const auto spent = std::ranges::find_if(steps_[i].may_overwrite, [&](ValueId read) {
        return last_reader[read] == i && block_of[read] != kNone &&
               std::cmp_greater_equal(lifetimes[block_of[read]].first, prologue_waves_);
      });
      if (spent != steps_[i].may_overwrite.end()) {
        block_of[value] = block_of[*spent];
        results_.push_back({bits, i, steps_[i].ordered});
        continue;
      }
      block_of[value] = static_cast<int>(blocks_.size());
      blocks_.push_back({bits, i, steps_[i].ordered});
      lifetimes.push_back({wave, wave});
    }
    for (const Location& read : steps_[i].reads) {
      if (read.value == kNoValue || block_of[read.value] == kNone) continue;
      Lifetime& lifetime = lifetimes[block_of[read.value]];
      lifetime.last = std::max(lifetime.last, wave);
    }
  }
  const auto outlives_prologue = [&](int block) {
    return block != kNone && std::cmp_less(lifetimes[block].first, prologue_waves_) &&
           std::cmp_greater_equal(lifetimes[block].last, prologue_waves_);
  };
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    if (outlives_prologue(block)) outliving_prologue_.push_back(block);
  }

  std::map<SizeSum, int> known_offsets;
  IndexOf({}, known_offsets, offsets_);
  fixed_bases_.resize(kAbsentBase);
  const auto place = [&](const Location& location) -> Place {
    const ValueId value = location.value;
    if (value != kNoValue && base_of[value] == kNone && IsFixed(source_, value)) base_of[value] = AddFixedBase(value);
    if (value == kNoValue) return {arena_base_ + kAbsentBase, kNone};
    // No step writes an empty value.
    const int own_base = arena_base_ + (outlives_prologue(block_of[value]) ? kKeptBase : 0);
    return {base_of[value] != kNone ? base_of[value] : own_base, block_of[value],
            IndexOf(location.offset, known_offsets, offsets_)};
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    first_place_.push_back(places_.size());
    for (const Location& read : steps_[i].reads) places_.push_back(place(read));
    for (const ValueId value : steps_[i].writes) places_.push_back(place({value}));
    places_.push_back(place({}));
  }
  first_place_.push_back(places_.size());
  return lifetimes;
}

int Schedule::AddFixedBase(ValueId value) {
  const Tensor& constant = source_.graph.value(value).abstract.constant;
  const bool is_number = !constant && source_.numbers.contains(value);
  if (is_number) number_bases_.emplace_back(fixed_bases_.size(), source_.numbers.at(value));
  fixed_bases_.push_back(const_cast<void*>(constant    ? constant.data()
                                           : is_number ? nullptr
                                                       : source_.panels.at(value)));
  return arena_base_ + static_cast<int>(fixed_bases_.size());
}

void Schedule::ListWeights() {
  ReadingList list;
  for (Wave& wave : waves_) {
    for (const int step : wave.steps) {
      for (const Tensor& weights : steps_[step].weights) list.Append(weights);
      if (!steps_[step].weights.empty()) wave.weights_end = list.bytes();
    }
  }
  if (list.bytes() > kMostCachedBytes) weights_ = std::make_shared<const ReadingList>(std::move(list));
}

void Schedule::MakeKernel(int recipe, const Sizing& sizing, std::shared_ptr<const SizedKernel>& kernel) const {
  const Step& step = steps_[recipes_[recipe].step];
  // The new kernel then gets the memory of the old one.
  kernel.reset();
  kernel = WithContext([&] { return DescribeSource(source_.graph, source_.graph.node(step.nodes[0])); },
                       [&] { return std::make_shared<const SizedKernel>(step.recipe.make(sizing)); });
}

bool Schedule::RemakeKernels(const Sizing& sizing, SizedSchedule& sized) const {
  auto& [unknowns, kernels] = sized.kernels;
  const bool is_first = kernels.empty();
  kernels.resize(recipes_.size());
  const Dependence changes = Dependence::Between(unknowns, sizing.unknowns());
  RecipeIds now;
  RecipeIds later;
  for (int i = 0; i < std::ssize(kernels); ++i) {
    if (!is_first && !recipes_[i].dependence.Meets(changes)) continue;
    // A first run is where an invalid node shows.
    (is_first || recipes_[i].reads_slots ? now : later).push_back(i);
  }
  unknowns = sizing.unknowns();
  // With only one, this thread would have nothing to do meanwhile.
  if (!later.empty() && now.size() + later.size() > 1 && Crew::HasIdleThreads()) {
    LeaveToChores(later, sizing, sized);
  } else {
    now.insert(now.end(), later.begin(), later.end());
  }
  return std::ranges::all_of(now, [&](int i) {
    MakeKernel(i, sizing, sized.kernels.by_recipe[i]);
    return static_cast<bool>(sized.kernels.by_recipe[i]->run);
  });
}

void Schedule::LeaveToChores(const RecipeIds& recipes, const Sizing& sizing, SizedSchedule& sized) const {
  sized.chore_of_recipe.assign(recipes_.size(), kNone);
  for (int i = 0; i < std::ssize(recipes); ++i) sized.chore_of_recipe[recipes[i]] = i;
  // The kernels stay where they are when the schedule is moved.
  sized.chores = std::make_unique<Chores>(
      recipes.size(), [this, recipes, own = std::make_shared<const Sizing>(*source_.program, sizing.unknowns()),
                       kernels = sized.kernels.by_recipe.data()](size_t chore) {
        MakeKernel(recipes[chore], *own, kernels[recipes[chore]]);
      });
}

ArenaPlan Schedule::PlanArena(const Ints& bytes) const {
  if (!shelves_) return arena_.Plan(bytes);
  ArenaPlan shelved = shelves_->Plan(bytes);
  if (shelved.bytes <= kHarmlessBytes) return shelved;
  ArenaPlan dense = arena_.Plan(bytes);
  const bool is_compact = dense.bytes <= kMostShelvedBytes && shelved.bytes <= dense.bytes + dense.bytes / 8;
  return is_compact ? std::move(shelved) : std::move(dense);
}

void Schedule::PlanMemory(const Sizing& sizing, SizedSchedule& sized) const {
  const Unknowns& values = sizing.unknowns();
  const Ints bits = ValuesOf(bits_, values);
  sized.offsets.clear();
  for (const SizeSum& offset : offsets_) sized.offsets.push_back(offset.At(values));
  sized.is_task.assign(steps_.size(), false);
  const auto bytes_of = [&](const Block& block) {
    const int64_t bytes = DivideUp(bits[block.bits], 8);
    if (parallel_ && !block.is_ordered && bytes >= kTaskCost / 2) sized.is_task[block.step] = true;
    return bytes;
  };
  for (const Block& result : results_) bytes_of(result);
  sized.block_bytes.resize(blocks_.size());
  std::ranges::transform(blocks_, sized.block_bytes.begin(), bytes_of);

  ScratchPlan kept;
  Ints kept_at;
  for (const int block : outliving_prologue_) kept_at.push_back(kept.Reserve(sized.block_bytes[block]));
  const bool keeps = prologue_waves_ > 0 && kept.bytes() <= kMostKeptBytes;
  sized.kept = keeps ? Tensor::Allocate(DType::kUInt8, {kept.bytes()}) : Tensor();
  for (size_t i = 0; i < kept_at.size() && keeps; ++i) sized.block_bytes[outliving_prologue_[i]] = 0;
  ArenaPlan plan = PlanArena(sized.block_bytes);
  sized.arena_bytes = plan.bytes;
  sized.block_starts = std::move(plan.offsets);
  for (size_t i = 0; i < kept_at.size() && keeps; ++i) sized.block_starts[outliving_prologue_[i]] = kept_at[i];

  if (sized.bases.empty()) sized.bases = fixed_bases_;
  sized.numbers.clear();
  for (const auto& [base, slot] : number_bases_) {
    sized.bases[base] = sized.numbers.emplace_back(sizing[slot].constant).mutable_data();
  }
}

std::optional<SizedSchedule> Schedule::Resize(const Sizing& sizing, SizedSchedule sized, Workspace& workspace) const {
  if (weights_) Crew::ReadSoon(weights_, 0);
  if (!RemakeKernels(sizing, sized)) return std::nullopt;
  PlanMemory(sizing, sized);
  if (sized.kept) {
    workspace.bases.assign(arena_base_, nullptr);
    RunWaves(std::span(waves_).first(prologue_waves_), sized, workspace);
  }
  return sized;
}

void Schedule::Rehearse(const Sizing& sizing) const {
  for (const SharedRecipe& recipe : recipes_) {
    if (!recipe.reads_slots) steps_[recipe.step].recipe.make(sizing);
  }
}

void Schedule::Run(const SizedSchedule& sized, Workspace& workspace) const {
  RunWaves(std::span(waves_).subspan(sized.kept ? prologue_waves_ : 0), sized, workspace);
}

void Schedule::RunWaves(std::span<const Wave> waves, const SizedSchedule& sized, Workspace& workspace) const {
  GrowScratch(workspace.arena, sized.arena_bytes);
  workspace.bases.push_back(workspace.arena.mutable_data());
  workspace.bases.insert(workspace.bases.end(), sized.bases.begin(), sized.bases.end());
  workspace.bases[arena_base_ + kKeptBase] = const_cast<void*>((sized.kept ? sized.kept : workspace.arena).data());
  workspace.operands.resize(places_.size());
  std::ranges::transform(places_, workspace.operands.begin(), [&](const Place& place) {
    const int64_t start = place.block != kNone ? sized.block_starts[place.block] : 0;
    return Advance(workspace.bases[place.base], start + sized.offsets[place.offset]);
  });
  for (const Wave& wave : waves) {
    InterruptionCheck::Poll();
    if (weights_ && wave.weights_end > 0) Crew::ReadSoon(weights_, wave.weights_end);
    ReadyKernels(wave.steps, sized, workspace);
    RunWave(wave.steps, sized, workspace);
  }
}

// Waits for them, and gives them their scratch memory.
void Schedule::ReadyKernels(std::span<const int> wave, const SizedSchedule& sized, Workspace& workspace) const {
  const auto scratch_of = [&](int step) {
    return RoundUp(static_cast<int64_t>(sized.kernels.by_recipe[recipe_of_step_[step]]->scratch_bytes), kCacheLine);
  };
  int64_t bytes = 0;
  for (const int step : wave) {
    const int chore = sized.chores ? sized.chore_of_recipe[recipe_of_step_[step]] : kNone;
    if (chore != kNone) sized.chores->Await(chore);
    bytes += scratch_of(step);
  }
  GrowScratch(workspace.scratch, bytes);
  auto* next = workspace.scratch.mutable_data<std::byte>();
  for (const int step : wave)
    workspace.operands[first_place_[step + 1] - 1] = std::exchange(next, next + scratch_of(step));
}

void Schedule::RunWave(std::span<const int> wave, const SizedSchedule& sized, Workspace& workspace) const {
  const int64_t tasks =
      wave.size() == 1 ? 0 : std::ranges::count_if(wave, [&](int step) { return sized.is_task[step]; });
  // The calling thread takes one task itself, unless it is to wait in an ordered step.
  const int64_t workers =
      tasks + (tasks > 0 && std::ranges::any_of(wave, [&](int step) { return steps_[step].ordered; }) ? 1 : 0);
  if (workers < 2 || workspace.profiler != nullptr || !StartThreads()) {
    for (const int step : wave) RunStep(step, sized, workspace);
    return;
  }
  const auto run_task = [&](int64_t index, int64_t /*worker*/) {
    if (sized.is_task[wave[index]]) RunStep(wave[index], sized, workspace);
  };
  const auto run_others = [&](int64_t /*unused*/, int64_t /*unused*/) {
    for (const int step : wave) {
      if (!sized.is_task[step]) RunStep(step, sized, workspace);
    }
  };
  const LoopBody others(run_others);
  Crew::Run(std::ssize(wave), static_cast<int>(workers), LoopBody(run_task), &others);
}

void Schedule::RunStep(int index, const SizedSchedule& sized, Workspace& workspace) const {
  const Graph& graph = source_.graph;
  const Step& step = steps_[index];
  const SizedKernel& kernel = *sized.kernels.by_recipe[recipe_of_step_[index]];
  void** reads = &workspace.operands[first_place_[index]];
  void** writes = reads + step.reads.size();
  const auto run = [&] {
    WithContext([&] { return DescribeSource(graph, graph.node(step.nodes.back())); },
                [&] { kernel.run({{reads, writes}, {writes, step.writes.size()}, writes[step.writes.size()]}); });
  };
  if (workspace.profiler == nullptr) return run();
  Abstract type;
  if (const auto result = std::ranges::find_if(step.writes, [](ValueId value) { return value != kNoValue; });
      result != step.writes.end()) {
    type = {graph.value(*result).abstract.dtype,
            Shape::OfSizes(ValuesOf(source_.SizesOfValue(*result), sized.kernels.unknowns))};
  }
  workspace.profiler->Time(graph, step.nodes, type, run, step.remark);
}

}  // namespace opexpand::inline internal
