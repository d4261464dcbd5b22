// The commands that execute a model: run and bench.

#include "opexpand/cli/commands.h"
#include "opexpand/cli/job.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/distributed/rank_files.h"

namespace opexpand::cli {
namespace {

class ExecutingCommand : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    arguments.Option("--inputs", "DIR|FILE.npz", folder_,
                     "An .npz, or a folder of NAME.npy or input_N.pb (default: seeded inputs)");
    arguments.Option("-i,--input", "NAME=FILE", files_, "One input, from a .npy or .pb file");
    dims_.Declare(arguments, "The size of a dim of the seeded inputs");
    arguments.Option("--threads", "N", threads_, "The most threads to use (default: all)");
    job_.Declare(arguments);
    extensions_.Declare(arguments);
  }

  ExitCode Run() final {
    std::optional<Loaded> alone;
    try {
      alone = Load(std::make_shared<World>());
    } catch (const Error& error) {
      JobOptions::Fail(error);
    }
    if (job_.NeedsJob(path_, alone->model)) {
      alone.reset();
      job_.Run([&](const std::shared_ptr<World>& world) { Start(Load(world)); });
    } else {
      Start(*alone);
    }
    return ExitCode::kDone;
  }

  void OnBadUsage(const std::string& message) final { JobOptions::Fail(Error(ErrorKind::kInvalid, message)); }

 private:
  struct Loaded {
    std::unique_ptr<const Toolkit> toolkit;
    std::string path;
    Model model;
  };

  Loaded Load(const std::shared_ptr<World>& world) const {
    Loaded loaded = {extensions_.MakeToolkit(world), ForRank(path_, *world)};
    loaded.model = loaded.toolkit->LoadToRun(loaded.path);
    return loaded;
  }

  void Start(const Loaded& loaded) {
    Execute(*loaded.toolkit, {loaded.model, loaded.path},
            {.inputs = folder_,
             .values = ParseInputValues(files_, loaded.model.graph),
             .dims = dims_.Parse(),
             .threads = threads_.value_or(0)});
  }

  virtual void Execute(const Toolkit& toolkit, const Subject& model, const ExecutionRequest& execution) = 0;

  std::string path_;
  std::string folder_;
  Strings files_;
  DimOptions dims_;
  JobOptions job_;
  ExtensionOptions extensions_;
  std::optional<int> threads_;
};

class RunModel : public ExecutingCommand {
 public:
  void Declare(Arguments& arguments) override {
    ExecutingCommand::Declare(arguments);
    arguments.Option("--outputs", "DIR", folder_, "Write the results there, as output_N.pb");
    arguments.Flag("--profile", profile_, "List each kernel and fused region with its time");
  }

 private:
  void Execute(const Toolkit& toolkit, const Subject& model, const ExecutionRequest& execution) override {
    const auto summarise = [](const RunReport& report) {
      PrintLine(ToString(report));
      Flush();
    };
    const RunReport report = toolkit.RunModel(model, {execution, folder_, profile_, summarise});
    if (report.written_to.empty()) summarise(report);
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
  void Execute(const Toolkit& toolkit, const Subject& model, const ExecutionRequest& execution) override {
    const BenchReport report = toolkit.BenchModel(model, {execution, seconds_.value_or(BenchRequest().seconds)});
    PrintLine(json_ ? ToJson(report) : ToString(report));
  }

  std::optional<double> seconds_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> RunCommand() { return std::make_unique<RunModel>(); }
std::unique_ptr<Command> BenchCommand() { return std::make_unique<Bench>(); }

}  // namespace opexpand::cli
