// The commands that execute a model: run and bench.
#include <algorithm>
#include <chrono>
#include <filesystem>

#include "opexpand/distributed/rank_files.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/measure/given_inputs.h"
#include "opexpand/toolkit/comparison.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

std::vector<InputValue> ValuesForRank(const ExecutionRequest& request, const World& world) {
  std::vector<InputValue> values = request.values;
  for (InputValue& value : values) {
    if (value.text) value.text = ForRank(*value.text, world);
  }
  return values;
}

std::string OutputFile(const std::string& folder, size_t index) {
  return std::filesystem::path(folder) / Format("output_{}.pb", index);
}

// The user's inputs or, if there are none, seeded ones.
Sample MakeSample(Model& model, const std::string& path, const ExecutionRequest& request, const World& world) {
  const DimSizes sizes = BoundAndGetSizes(model, request.dims);
  if (!request.inputs.empty() && !request.values.empty()) ThrowInvalid("give --inputs or -i, not both");
  const std::string folder = ForRank(request.inputs, world);
  if (!folder.empty()) return ReadOneSample(model.graph, folder);
  if (request.values.empty()) return NamingFile(path, [&] { return SeededSample(model, 0, sizes); });
  return SampleOf(ValuesForRank(request, world));
}

// Returns use(executor, sample).
template <class Use>
auto Execute(const Toolkit& toolkit, const Subject& subject, const ExecutionRequest& request, const World& world,
             const Use& use) {
  Model model = subject.model;
  Sample sample = MakeSample(model, subject.path, request, world);
  for (const GraphInput& input : model.graph.inputs) {
    const GraphValue& value = model.graph.value(input.value);
    const auto given = sample.inputs.find(value.name);
    if (given == sample.inputs.end()) continue;
    given->second = WithContext([&] { return sample.label; }, [&] { return AsInput(given->second, value); });
  }
  if (world.is_job()) sample.label += Format(" as rank {} of {}", world.rank(), world.size());
  return NamingFile(subject.path, [&] {
    return use(toolkit.Compile(model, {.threads = request.threads, .plan_ahead = false}), sample);
  });
}

Profile ProfileOfOneRun(const Executor& executor, const Feeds& inputs) {
  constexpr int kRuns = 5;
  Profile profile = executor.RunProfiled(inputs, kRuns);
  for (StepProfile& step : profile) {
    step.calls /= kRuns;
    step.seconds /= kRuns;
  }
  return profile;
}

// The time of each run, sorted. There are at least `runs`, and as many on each rank.
std::vector<double> Measure(const std::function<void()>& run, double seconds, size_t runs, World& world) {
  std::vector<double> times;
  double total = 0;
  while (world.Any(total < seconds || times.size() < runs, "a timed run")) {
    const auto start = std::chrono::steady_clock::now();
    run();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    total += times.back();
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

RunReport Toolkit::RunModel(const Subject& model, const RunRequest& request) const {
  InputFiles files(*this, model);
  files.Add(ForRank(request.execution.inputs, *world_), "an input");
  files.Add(ValuesForRank(request.execution, *world_));
  // Any more, of an earlier run, would be taken for this one's.
  Strings replaced;
  for (size_t i = 0; !request.outputs.empty(); ++i) {
    const std::string file = OutputFile(ForRank(request.outputs, *world_), i);
    if (std::error_code error; i >= model.model.graph.outputs.size() && !std::filesystem::is_regular_file(file, error))
      break;
    files.Protect(replaced.emplace_back(file));
  }
  return Execute(*this, model, request.execution, *world_, [&](const Executor& executor, const Sample& sample) {
    RunReport report = {.inputs = sample.label};
    for (Tensor& output : executor.Run(sample.inputs)) {
      report.outputs.push_back({model.model.graph.outputs[report.outputs.size()].name, std::move(output)});
    }
    if (request.profile) report.profile = ProfileOfOneRun(executor, sample.inputs);
    WriteWhenAllAreDone(*world_, request.outputs, [&](const std::string& folder) {
      MakeFolder(folder);
      report.written_to = folder;
      FileBatch::Write([&](FileBatch& batch) {
        for (size_t i = 0; i < report.outputs.size(); ++i) AddTensor(report.outputs[i], replaced[i], batch);
        for (size_t i = report.outputs.size(); i < replaced.size(); ++i) batch.Remove(replaced[i]);
        batch.Sync();
        if (request.before_replacing) request.before_replacing(report);
      });
    });
    return report;
  });
}

BenchReport Toolkit::BenchModel(const Subject& model, const BenchRequest& request) const {
  return Execute(*this, model, request.execution, *world_, [&](const Executor& executor, const Sample& sample) {
    const auto run = [&] { executor.Run(sample.inputs); };
    Measure(run, request.seconds / 5, 1, *world_);
    const std::vector<double> times = Measure(run, request.seconds, 5, *world_);
    return BenchReport{sample.label, times[times.size() / 2], times[0], times[times.size() * 9 / 10], times.size()};
  });
}

}  // namespace opexpand
