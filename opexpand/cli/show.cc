#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/formats/model_file.h"

namespace opexpand::cli {
namespace {

class Show : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    dims_.Declare(arguments, "Fix a named dim, or carry its bounds through the model");
  }

  ExitCode Run() override {
    const Toolkit toolkit;
    Model model = toolkit.Load(path_);
    dims_.ApplyTo(model);
    PrintLine(ModelText(toolkit.Inferred(model), /*whole=*/false));
    return ExitCode::kDone;
  }

 private:
  std::string path_;
  DimOptions dims_;
};

}  // namespace

std::unique_ptr<Command> ShowCommand() { return std::make_unique<Show>(); }

}  // namespace opexpand::cli
