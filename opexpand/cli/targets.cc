// The command that lists the built-in targets, or prints one.
#include "opexpand/cli/commands.h"
#include "opexpand/cli/print.h"
#include "opexpand/toolkit/toolkit.h"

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
    PrintLine(ToString(Toolkit().ListTargets()));
    return ExitCode::kDone;
  }

 private:
  std::string name_;
};

}  // namespace

std::unique_ptr<Command> TargetsCommand() { return std::make_unique<Targets>(); }

}  // namespace opexpand::cli
