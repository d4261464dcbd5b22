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
    comparison_.Declare(arguments);
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Model original = toolkit->Load(original_);
    Model rewritten = toolkit->Load(rewritten_);
    VerifyOptions options = comparison_.MakeVerifyOptions(rewritten);
    if (options.samples.empty() || options.samples[0].expected.empty()) RefuseInvalid(original, *toolkit);
    options.sizes = dims_.BoundAndGetSizes(rewritten);
    return Conclude(toolkit->Verify({original, original_}, {rewritten, rewritten_}, options));
  }

 private:
  // An original that is to be the reference must be a valid model, though not one that opexpand can handle.
  void RefuseInvalid(const Model& original, const Toolkit& toolkit) const {
    try {
      WithContext([&] { return original_; }, [&] { toolkit.Inferred(original); });
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInvalid) throw;
    }
  }

  std::string original_;
  std::string rewritten_;
  DimOptions dims_;
  ExtensionOptions extensions_;
  ComparisonOptions comparison_;
};

}  // namespace

std::unique_ptr<Command> VerifyCommand() { return std::make_unique<VerifyModels>(); }

}  // namespace opexpand::cli
