// The whole command line as a function, for the program and for the Python package's command.
#pragma once

#include <string>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand::cli {

// What an interpreter that runs the command line adds to it.
struct Host {
  Toolkit::ScriptLoader load_script;
  std::string python = BackendRequest().python;  // For backends.
};

Host& TheHost();

// Returns the exit code.
int RunProgram(int argc, char** argv);

}  // namespace opexpand::cli
