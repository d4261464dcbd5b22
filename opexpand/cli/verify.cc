#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"

namespace opexpand::cli {
namespace {

class VerifyModels : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("original", "FILE", original_, "The model whose results are right");
    arguments.Required("rewritten", "FILE", rewritten_, "The model to check");
    dims_.Declare(arguments, "The size of a dim of the seeded inputs");
    DeclareComparison(arguments, comparison_);
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Model original = toolkit->Load(original_);
    const Model rewritten = toolkit->Load(rewritten_);
    return Conclude(
        toolkit->VerifyModels({original, original_}, {rewritten, rewritten_}, {comparison_, dims_.Parse()}));
  }

 private:
  std::string original_;
  std::string rewritten_;
  DimOptions dims_;
  ExtensionOptions extensions_;
  ComparisonRequest comparison_;
};

}  // namespace

std::unique_ptr<Command> VerifyCommand() { return std::make_unique<VerifyModels>(); }

}  // namespace opexpand::cli
