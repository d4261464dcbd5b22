#include "opexpand/executor/executor.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include <oneapi/tbb/global_control.h>

#include "opexpand/executor/inputs.h"
#include "opexpand/executor/program.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/fork_safety.h"
#include "opexpand/loops/threads.h"

namespace opexpand {
namespace {

ExecutorOptions WithThreadCount(ExecutorOptions options) {
  if (options.threads < 0) ThrowInvalid("the number of threads can't be negative, got {}", options.threads);
  const NoFork no_fork;
  const int available =
      !MayUseThreads()
          ? 1
          : static_cast<int>(tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  options.threads = options.threads == 0 ? available : std::min(options.threads, available);
  return options;
}

std::unique_ptr<const Program> Load(const Model& model, const Services& services) {
  // Folding and packing weights run kernels too.
  return Threads(services.options.threads).Execute([&] {
    Lowered lowered = LowerToKernels(model.graph, services);
    if (!MayRun(lowered)) lowered.RequireComplete();
    LoadedTensors loaded;
    return std::make_unique<const Program>(std::move(lowered.graph), services, loaded);
  });
}

// An output may be an input, a constant or another output. The caller is free to overwrite what it gets.
void MakeOwn(Tensor& result) {
  if (result.storage().use_count() != 1 && result.dtype() != DType::kString) result = Assumption::CopyOf(result);
}

// Its elements are not in their places.
Tensor OnlyTheShapeOf(const Grown& cache) {
  const Tensor& whole = cache.whole;
  return {whole.dtype(), cache.sizes(), whole.storage(), whole.bytes().first(ByteCount(whole.dtype(), cache.sizes()))};
}

// All that belongs to one caller at a time.
struct Runner {
  Runner(const Program& program, int thread_count) : threads(thread_count), frame(program.NewFrame()) {}

  Threads threads;
  Frame frame;
  Workspace workspace;
  std::vector<Destination> destinations;
};

}  // namespace

class Executor::Impl {
 public:
  Impl(const Model& model, const Context& context, const KernelRegistry& kernels, ExecutorOptions options)
      : services_{context, kernels, WithThreadCount(options)}, binder_(model), program_(Load(model, services_)) {}

  const std::vector<GraphOutput>& outputs() const { return program_->graph().outputs; }

  // Writes into `preallocated`, where it can, and calls take(i, tensor) for each output.
  template <class Take>
  void Run(const Feeds& inputs, std::span<Tensor> preallocated, Profiler* profiler, const Take& take) {
    WithRunner(profiler, [&](Runner& runner) {
      runner.destinations.clear();
      for (size_t i = 0; i < preallocated.size(); ++i) {
        runner.destinations.push_back({outputs()[i].value, &preallocated[i]});
      }
      std::ranges::sort(runner.destinations, {}, &Destination::value);

      binder_.Bind(inputs, program_->graph(), runner.frame);
      runner.threads.Execute([&] { RunProgram(runner, runner.destinations); });
      for (size_t i = 0; i < outputs().size(); ++i) take(i, runner.frame[outputs()[i].value]);
    });
  }

  std::vector<Grown> Continue(const GrownFeeds& inputs) {
    std::vector<Grown> results;
    std::vector<Grown> caches;
    WithRunner(nullptr, [&](Runner& runner) {
      runner.threads.Execute([&] { caches = RunGrowing(inputs, runner); });
      for (const GraphOutput& output : outputs()) results.push_back({runner.frame[output.value]});
    });
    for (size_t i = 0; i < results.size(); ++i) {
      const auto growth = std::ranges::find(program_->growths(), outputs()[i].value, &Growth::present);
      if (growth == program_->growths().end()) {
        MakeOwn(results[i].whole);
      } else if (caches.empty()) {
        MakeOwn(results[i].whole);
        results[i].whole = AsCache(results[i].whole);
      } else {
        results[i] = std::move(caches[growth - program_->growths().begin()]);
      }
    }
    return results;
  }

 private:
  // A failed run drops its runner, and with it all that the frame holds.
  template <class Use>
  void WithRunner(Profiler* profiler, const Use& use) {
    std::unique_ptr<Runner> runner = Borrow();
    runner->workspace.profiler = profiler;
    use(*runner);
    program_->Clear(runner->frame);

    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(runner));
  }

  void RunProgram(Runner& runner, std::span<const Destination> destinations) {
    if (services_.options.plan_ahead && !has_run_ && !has_run_.exchange(true)) {
      program_->PlanBothBatches(runner.frame, runner.workspace);
    }
    program_->Run(runner.frame, runner.workspace, destinations);
  }

  // Returns the caches that have grown: all of the graph's, or none.
  std::vector<Grown> RunGrowing(const GrownFeeds& inputs, Runner& runner) {
    const Graph& graph = program_->graph();
    std::vector<Grown> caches;
    std::map<const Grown*, ValueId> pasts;
    for (const Growth& growth : program_->growths()) {
      const auto given = inputs.find(graph.value(growth.past).name);
      if (given == inputs.end() || !IsCache(given->second)) break;
      caches.push_back(given->second);
      pasts[&given->second] = growth.past;
    }
    if (caches.size() < program_->growths().size()) pasts.clear();
    Feeds feeds;
    for (const auto& [name, input] : inputs)
      feeds.emplace_hint(feeds.end(), name, pasts.contains(&input) ? OnlyTheShapeOf(input) : input.Dense());
    binder_.Bind(feeds, graph, runner.frame);
    if (!pasts.empty() && program_->RunGrowing(runner.frame, runner.workspace, caches)) return caches;
    for (const auto& [past, value] : pasts) runner.frame[value] = past->Dense();
    RunProgram(runner, {});
    return {};
  }

  std::unique_ptr<Runner> Borrow() {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Runner>(*program_, services_.options.threads);
    std::unique_ptr<Runner> runner = std::move(idle_.back());
    idle_.pop_back();
    return runner;
  }

  const Services services_;
  const InputBinder binder_;
  const std::unique_ptr<const Program> program_;
  std::atomic<bool> has_run_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Runner>> idle_;
};

Executor::Executor(const Model& model, const Context& context, const KernelRegistry& kernels, ExecutorOptions options)
    : impl_(std::make_unique<Impl>(model, context, kernels, options)) {}
Executor::Executor(Executor&& other) noexcept = default;
Executor& Executor::operator=(Executor&& other) noexcept = default;
Executor::~Executor() = default;

std::vector<Tensor> Executor::Run(const Feeds& inputs) const {
  std::vector<Tensor> results;
  impl_->Run(inputs, {}, nullptr, [&](size_t, const Tensor& result) { results.push_back(result); });
  std::ranges::for_each(results, MakeOwn);
  return results;
}

std::vector<Grown> Executor::Continue(const GrownFeeds& inputs) const { return impl_->Continue(inputs); }

void Executor::RunInto(const Feeds& inputs, std::span<Tensor> outputs) const {
  if (outputs.size() != impl_->outputs().size()) {
    ThrowInvalid("the model has {} outputs, but {} tensors were given for them", impl_->outputs().size(),
                 outputs.size());
  }
  impl_->Run(inputs, outputs, nullptr, [&](size_t i, const Tensor& result) {
    Tensor& output = outputs[i];
    if (output.dtype() != result.dtype() || output.sizes() != result.sizes() ||
        output.bytes().size() != result.bytes().size()) {
      ThrowInvalid("output '{}' is {}[{}], but the tensor given for it is {}[{}]", impl_->outputs()[i].name,
                   result.dtype(), Join(result.sizes(), ","), output.dtype(), Join(output.sizes(), ","));
    }
    if (output.data() != result.data()) std::ranges::copy(result.bytes(), output.mutable_data<std::byte>());
  });
}

Profile Executor::RunProfiled(const Feeds& inputs, int runs) const {
  std::vector<Tensor> outputs = Run(inputs);
  Profiler profiler;
  for (int run = 0; run < runs; ++run) impl_->Run(inputs, outputs, &profiler, [](size_t, const Tensor&) {});
  return profiler.profile();
}

}  // namespace opexpand
