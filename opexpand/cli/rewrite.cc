#include <algorithm>
#include <cstdio>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"

namespace opexpand::cli {
namespace {

class Rewrite : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", input_, "An .onnx file, or ONNX text (.onnxtxt)");
    arguments.Required("-o,--output", "FILE", output_, "Where to write the result; .onnxtxt gives ONNX text");
    target_.Declare(arguments);
    dims_.Declare(arguments, "Fix a named dim, or record its bounds");
    arguments.Flag("--partial", partial_, "Leave the nodes that can't be lowered, instead of failing");
    arguments.Flag("--verify", verify_, "Write the result only if it computes what the original does");
    comparison_.Declare(arguments);
    arguments.Flag("-v,--verbose", verbose_, "Trace each decision on standard error");
  }

  ExitCode Run() override {
    if (!verify_ && comparison_.any_given()) ThrowInvalid("--inputs, --rtol, --atol and --ort-ops need --verify");
    const Toolkit toolkit;
    const Target target = target_.MakeTarget(toolkit);
    const Model original = toolkit.Load(input_);
    Model model = original;
    dims_.ApplyTo(model);
    RewriteOptions options = target_.MakeRewriteOptions();
    options.partial = partial_;
    if (verbose_) options.lowering.trace = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
    const Rewritten result = toolkit.Rewrite(model, target, options);
    for (const std::string& warning : result.warnings) Warn(warning);
    if (verify_) {
      const VerifyOptions comparison = comparison_.MakeVerifyOptions(result.model.graph);
      const ExitCode code = Conclude(toolkit.Verify({original, input_}, {result.model}, comparison));
      if (code != ExitCode::kDone) {
        Print("{} was not written.", output_);
        return code;
      }
    }
    Toolkit::Save(result.model, output_);
    Print("Wrote {}: {}", output_, Count(result.model.graph.node_count(), "node"));
    return ExitCode::kDone;
  }

 private:
  std::string input_;
  std::string output_;
  TargetOptions target_;
  DimOptions dims_;
  ComparisonOptions comparison_;
  bool verify_ = false;
  bool partial_ = false;
  bool verbose_ = false;
};

}  // namespace

std::unique_ptr<Command> RewriteCommand() { return std::make_unique<Rewrite>(); }

}  // namespace opexpand::cli
