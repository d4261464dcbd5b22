// The commands that execute a model: run and bench.
#include <algorithm>
#include <chrono>
#include <filesystem>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/job.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/formats/tensor_file.h"

namespace opexpand::cli {
namespace {

class ExecutingCommand : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    inputs_.Declare(arguments);
    arguments.Option("--threads", "N", threads_, "The most threads to use (default: all)");
    job_.Declare(arguments);
    extensions_.Declare(arguments);
  }

  ExitCode Run() final {
    job_.Run([&](const std::shared_ptr<World>& world) {
      const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit(world);
      std::string path = ForRank(path_, *world);
      Model model = toolkit->Load(path);
      Sample sample = inputs_.MakeSample(model, path, *world);
      if (world->is_job()) sample.label += Format(" as rank {} of {}", world->rank(), world->size());
      const ExecutorOptions options = {.threads = threads_.value_or(0)};
      WithContext([&] { return path; },
                  [&] { Execute(model.graph, toolkit->Compile(model, options), sample, *world); });
    });
    return ExitCode::kDone;
  }

  // Under mpiexec the other ranks wait for this one to join, so it does that before it fails.
  void OnBadUsage(const std::string& message) final {
    JobOptions().Run([&](const std::shared_ptr<World>&) { ThrowInvalid("{}", message); });
  }

 private:
  virtual void Execute(const Graph& graph, const Executor& executor, const Sample& sample, World& world) = 0;

  std::string path_;
  InputOptions inputs_;
  JobOptions job_;
  ExtensionOptions extensions_;
  std::optional<int> threads_;
};

void PrintProfile(const Profile& profile, int runs) {
  double total = 0;
  for (const StepProfile& step : profile) total += step.seconds;
  Table rows = {{"time", "share", "calls", "result", "from", "kernel"}};
  for (const StepProfile& step : profile) {
    rows.push_back({Duration(step.seconds / runs), Format("{:.1f}%", 100 * step.seconds / total),
                    Format("{}", step.calls / runs), step.result, Join(step.ops, " "), step.kernel});
  }
  Print("{}, {} when run one after another:", Count(std::ssize(profile), "step"), Duration(total / runs));
  PrintTable(rows, "rrrlll");
}

class RunModel : public ExecutingCommand {
 public:
  void Declare(Arguments& arguments) override {
    ExecutingCommand::Declare(arguments);
    arguments.Option("--outputs", "DIR", folder_, "Write the results there, as output_N.pb");
    arguments.Flag("--profile", profile_, "List each kernel and fused region with its time");
  }

 private:
  static constexpr int kProfiledRuns = 5;

  void Execute(const Graph& graph, const Executor& executor, const Sample& sample, World& world) override {
    const std::vector<Tensor> outputs = executor.Run(sample.inputs);
    Print("Ran on {}", sample.label);
    for (size_t i = 0; i < outputs.size(); ++i) Print("  {} = {}", graph.outputs[i].name, outputs[i]);
    WriteWhenAllAreDone(world, folder_, [&](const std::string& folder) { Write(graph, outputs, folder); });
    if (profile_) PrintProfile(executor.RunProfiled(sample.inputs, kProfiledRuns), kProfiledRuns);
  }

  static void Write(const Graph& graph, const std::vector<Tensor>& outputs, const std::string& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) ThrowInvalid("{}: {}", folder, error.message());
    for (size_t i = 0; i < outputs.size(); ++i) {
      WriteTensor({graph.outputs[i].name, outputs[i]}, std::filesystem::path(folder) / Format("output_{}.pb", i));
    }
    Print("Wrote {} to {}", Count(std::ssize(outputs), "output"), folder);
  }

  std::string folder_;
  bool profile_ = false;
};

class Bench : public ExecutingCommand {
 public:
  void Declare(Arguments& arguments) override {
    ExecutingCommand::Declare(arguments);
    arguments.Option("--seconds", "S", seconds_, "How long to measure, after a fifth of that to warm up (default: 1)");
    arguments.Flag("--json", json_, "Print JSON, with times in microseconds");
  }

 private:
  // The time of each run, sorted. There are at least `runs`, and as many on each rank.
  static std::vector<double> Measure(const std::function<void()>& run, double seconds, size_t runs, World& world) {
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

  void Execute(const Graph& /*graph*/, const Executor& executor, const Sample& sample, World& world) override {
    const auto run = [&] { executor.Run(sample.inputs); };
    const double seconds = seconds_.value_or(1);
    Measure(run, seconds / 5, 1, world);
    const std::vector<double> times = Measure(run, seconds, 5, world);
    const double median = times[times.size() / 2];
    const double p90 = times[times.size() * 9 / 10];
    if (json_) {
      Print(R"({{"median_us": {:.3f}, "min_us": {:.3f}, "p90_us": {:.3f}, "runs": {}}})", median * 1e6, times[0] * 1e6,
            p90 * 1e6, times.size());
    } else {
      Print("Median {} (fastest {}, 90th percentile {}) over {} warm runs on {}", Duration(median), Duration(times[0]),
            Duration(p90), times.size(), sample.label);
    }
  }

  std::optional<double> seconds_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> RunCommand() { return std::make_unique<RunModel>(); }
std::unique_ptr<Command> BenchCommand() { return std::make_unique<Bench>(); }

}  // namespace opexpand::cli
