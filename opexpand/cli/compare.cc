#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"

namespace opexpand::cli {
namespace {

class CompareModels : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("original", "FILE", original_, "The model whose results are right");
    arguments.Required("other", "FILE", other_, "The model to measure");
    comparison_.Declare(arguments, Use::kMeasuring);
    dims_.Declare(arguments, "The size of a dim of the seeded inputs");
    backend_.Declare(arguments, Use::kMeasuring);
    arguments.Option("--min-snr", "DB", request_.min_snr_db,
                     "Exit with 1 if an output's signal-to-noise ratio is below this");
    arguments.Option("-o,--output", "FILE.svg", request_.chart, "Draw the error along the depth");
    arguments.Flag("--json", json_, "Print JSON, with all the layers");
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Model original = toolkit->Load(original_);
    const Model other = toolkit->Load(other_);
    request_.comparison = comparison_.Parse(other.graph);
    request_.dims = dims_.Parse();
    request_.backend = backend_.Parse();
    request_.observer.progress = ShowProgress;
    const AccuracyReport report = toolkit->CompareModels({original, original_}, {other, other_}, request_);
    PrintLine(json_ ? ToJson(report) : ToString(report));
    return report.accepted() ? ExitCode::kDone : ExitCode::kFailed;
  }

 private:
  std::string original_;
  std::string other_;
  CompareRequest request_;
  DimOptions dims_;
  ExtensionOptions extensions_;
  ComparisonOptions comparison_;
  BackendOptions backend_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> CompareCommand() { return std::make_unique<CompareModels>(); }

}  // namespace opexpand::cli
