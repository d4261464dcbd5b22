#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"

namespace opexpand::cli {
namespace {

class VerifyModels : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("original", "FILE", original_, "The model whose results are right");
    arguments.Required("rewritten", "FILE", rewritten_, "The model to check");
    dims_.Declare(arguments, "The size of a dim of the seeded inputs");
    arguments.Option("--target", "NAME|FILE.toml", target_, "Also run it in the arithmetic of this target");
    comparison_.Declare(arguments);
    arguments.Flag("--json", json_, "Print JSON");
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Model original = toolkit->Load(original_);
    const Model rewritten = toolkit->Load(rewritten_);
    const Verification verification =
        toolkit->VerifyModels({original, original_}, {rewritten, rewritten_},
                              {comparison_.Parse(rewritten.graph), dims_.Parse(), {.progress = ShowProgress}, target_});
    if (!json_) return Conclude(verification);
    PrintLine(ToJson(verification));
    return ExitCodeOf(verification.verdict());
  }

 private:
  std::string original_;
  std::string rewritten_;
  std::string target_;
  DimOptions dims_;
  ExtensionOptions extensions_;
  ComparisonOptions comparison_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> VerifyCommand() { return std::make_unique<VerifyModels>(); }

}  // namespace opexpand::cli
