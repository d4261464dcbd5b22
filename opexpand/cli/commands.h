// The commands, each of which has a file of its own.
#pragma once

#include <memory>

#include "opexpand/cli/arguments.h"

namespace opexpand::cli {

std::unique_ptr<Command> RewriteCommand();
std::unique_ptr<Command> CheckCommand();
std::unique_ptr<Command> VerifyCommand();
std::unique_ptr<Command> CompareCommand();
std::unique_ptr<Command> RunCommand();
std::unique_ptr<Command> BenchCommand();
std::unique_ptr<Command> ShowCommand();
std::unique_ptr<Command> TargetsCommand();
std::unique_ptr<Command> RulesCommand();

}  // namespace opexpand::cli
