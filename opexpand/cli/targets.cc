// The command that lists the built-in targets, or prints one.
#include "opexpand/cli/commands.h"
#include "opexpand/cli/print.h"
#include "opexpand/expander/target.h"

namespace opexpand::cli {
namespace {

class Targets : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Option("name", "NAME", name_, "Print this target's TOML, with its ops and limits");
  }

  ExitCode Run() override {
    if (!name_.empty()) {
      fmt::print("{}", Target::BuiltinText(name_));
      return ExitCode::kDone;
    }
    Table rows = {{"target", "opset", "description"}};
    for (const std::string& name : Target::BuiltinNames()) {
      const Target target = Target::Builtin(name);
      rows.push_back({name, Format("{}", target.opset_ceiling()), target.description()});
    }
    PrintTable(rows, "lrl");
    PrintLine("\nThe vendors' targets follow published lists, and were not run on the vendors' hardware.");
    return ExitCode::kDone;
  }

 private:
  std::string name_;
};

}  // namespace

std::unique_ptr<Command> TargetsCommand() { return std::make_unique<Targets>(); }

}  // namespace opexpand::cli
