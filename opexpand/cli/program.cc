#include "opexpand/cli/program.h"

#include <csignal>
#include <cstdio>
#include <new>

#include <unistd.h>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/print.h"
#include "opexpand/formats/temporary_paths.h"
#include "opexpand/ir/error.h"

namespace opexpand::cli {
namespace {

std::vector<NamedCommand> Commands() {
  std::vector<NamedCommand> commands;
  commands.emplace_back("rewrite", "Rewrite a model into the ops that a target supports", RewriteCommand());
  commands.emplace_back("check", "Tell what is illegal for a target, what mends it, and what is blocked",
                        CheckCommand());
  commands.emplace_back("verify", "Compare a rewritten model with its original", VerifyCommand());
  commands.emplace_back("compare", "Tell how near two models are, and which layers lose the rest", CompareCommand());
  commands.emplace_back("run", "Run a model on opexpand's executor", RunCommand());
  commands.emplace_back("bench", "Time a model on opexpand's executor", BenchCommand());
  commands.emplace_back("show", "Print a model with its inferred types, or draw it", ShowCommand());
  commands.emplace_back("rules", "List the rules, show those of one op, or test them", RulesCommand());
  commands.emplace_back("targets", "List the built-in targets, or print one", TargetsCommand());
  return commands;
}

// The system's only way to say that a mapped file has become shorter.
extern "C" void OnBusError(int /*signal*/) {
  constexpr std::string_view kMessage =
      "error: a model or its weights file was cut short or lost while opexpand was reading it\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(static_cast<int>(ErrorKind::kInvalid));
}

int Fail(const char* message, ErrorKind kind) {
  PrintError(message);
  return static_cast<int>(kind);
}

}  // namespace

Host& TheHost() {
  static Host host;
  return host;
}

int RunProgram(int argc, char** argv) {
  std::signal(SIGBUS, OnBusError);
  RemoveTemporariesOnSignals();
  try {
    const ExitCode code = ParseAndRun(Commands(), argc, argv);
    Flush();
    return static_cast<int>(code);
  } catch (const Error& error) {
    return Fail(error.what(), error.kind());
  } catch (const std::exception& error) {
    return Fail(error.what(), ErrorKind::kUnsupported);
  }
}

}  // namespace opexpand::cli
