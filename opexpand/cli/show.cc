#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"

namespace opexpand::cli {
namespace {

class Show : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    arguments.Option("-o,--output", "FILE", picture_,
                     "Draw the graph instead: .dot, or with Graphviz .svg, .png, .pdf");
    dims_.Declare(arguments, "Fix a named dim, or carry its bounds through the model");
    arguments.Flag("--ranges", ranges_, "List the numbers that each value may hold, and what it is used as");
    arguments.Flag("--all-nodes", all_nodes_, "Draw each node of a large model, and not its blocks");
    backend_.Declare(arguments, Use::kPlacing);
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const std::string text = toolkit->ShowModel({toolkit->Load(path_), path_},
                                                {dims_.Parse(), picture_, ranges_, all_nodes_, backend_.Parse()});
    if (picture_.empty()) PrintLine(text);
    return ExitCode::kDone;
  }

 private:
  std::string path_;
  std::string picture_;
  bool ranges_ = false;
  bool all_nodes_ = false;
  BackendOptions backend_;
  DimOptions dims_;
  ExtensionOptions extensions_;
};

}  // namespace

std::unique_ptr<Command> ShowCommand() { return std::make_unique<Show>(); }

}  // namespace opexpand::cli
