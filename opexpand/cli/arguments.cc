#include "opexpand/cli/arguments.h"

#include <limits>

#include <CLI/CLI.hpp>

#include "opexpand/ir/error.h"
#include "opexpand/toolkit/version.h"

namespace opexpand::cli {

void Arguments::Required(const std::string& names, const std::string& value, std::string& into,
                         const std::string& help) {
  app_.add_option(names, into, help)->type_name(value)->required();
}

void Arguments::Option(const std::string& names, const std::string& value, std::string& into, const std::string& help) {
  app_.add_option(names, into, help)->type_name(value);
}

void Arguments::Option(const std::string& names, const std::string& value, std::optional<int>& into,
                       const std::string& help) {
  app_.add_option(names, into, help)->option_text(value)->check(CLI::Range(1, std::numeric_limits<int>::max()));
}

void Arguments::Option(const std::string& names, const std::string& value, std::optional<double>& into,
                       const std::string& help) {
  app_.add_option(names, into, help)->option_text(value)->check(CLI::Range(0.0, 1e30));
}

void Arguments::Option(const std::string& names, const std::string& value, std::vector<std::string>& into,
                       const std::string& help) {
  app_.add_option(names, into, help)->type_name(value)->allow_extra_args(false);
}

void Arguments::Decibels(const std::string& names, std::optional<double>& into, const std::string& help) {
  app_.add_option(names, into, help)->option_text("DB")->check(CLI::Range(-200.0, 200.0));
}

void Arguments::Flag(const std::string& names, bool& into, const std::string& help) {
  app_.add_flag(names, into, help);
}

namespace {

// A command's positional arguments are the files that it works on.
ExitCode RunNamingFiles(Command& command, const CLI::App& parsed) {
  try {
    return command.Run();
  } catch (const std::bad_alloc&) {
    std::string files;
    for (const CLI::Option* option : parsed.parse_order()) {
      if (option->get_positional()) files += option->as<std::string>() + ": ";
    }
    ThrowUnsupported("{}out of memory", files);
  }
}

}  // namespace

ExitCode ParseAndRun(const std::vector<NamedCommand>& commands, int argc, char** argv) {
  CLI::App app("Rewrites ONNX models into the ops that a backend supports, verifies the result, and runs it.",
               "opexpand");
  app.set_version_flag("--version", "opexpand " OPEXPAND_VERSION);
  app.require_subcommand(0, 1);
  for (const NamedCommand& entry : commands) {
    Arguments arguments(*app.add_subcommand(entry.name, entry.summary));
    entry.command->Declare(arguments);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::kDone;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const std::string message =
        Format("{}; see 'opexpand {}--help'", error.what(), chosen.empty() ? "" : chosen[0]->get_name() + " ");
    for (const NamedCommand& entry : commands) {
      if (app.got_subcommand(entry.name)) entry.command->OnBadUsage(message);
    }
    ThrowInvalid("{}", message);
  }
  for (const NamedCommand& entry : commands) {
    if (app.got_subcommand(entry.name)) return RunNamingFiles(*entry.command, *app.get_subcommand(entry.name));
  }
  std::cerr << app.help();
  return ExitCode::kBadUsage;
}

}  // namespace opexpand::cli
