// How a command declares its arguments. It keeps CLI11, which is slow to compile, in one file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace opexpand::cli {

// Each call binds a variable, which parsing fills. `names` is as "-o,--output"; without dashes it is a positional
// argument. `value` stands for the option's value in the help.
class Arguments {
 public:
  explicit Arguments(CLI::App& app) : app_(app) {}

  void Required(const std::string& names, const std::string& value, std::string& into, const std::string& help);
  void Option(const std::string& names, const std::string& value, std::string& into, const std::string& help);
  // A whole number of at least 1.
  void Option(const std::string& names, const std::string& value, std::optional<int>& into, const std::string& help);
  // A number of at least 0.
  void Option(const std::string& names, const std::string& value, std::optional<double>& into, const std::string& help);
  // A number of either sign.
  void Decibels(const std::string& names, std::optional<double>& into, const std::string& help);
  // May be given several times.
  void Option(const std::string& names, const std::string& value, std::vector<std::string>& into,
              const std::string& help);
  void Flag(const std::string& names, bool& into, const std::string& help);

 private:
  CLI::App& app_;
};

// An Error's kind gives the codes 1 and 2 as well.
enum class ExitCode { kDone = 0, kFailed = 1, kBadUsage = 2, kNotVerified = 3 };

class Command {
 public:
  virtual ~Command() = default;
  virtual void Declare(Arguments& arguments) = 0;
  virtual ExitCode Run() = 0;
  // Called in the place of Run() if the arguments are bad, before the error is thrown.
  virtual void OnBadUsage(const std::string& /*message*/) {}
};

struct NamedCommand {
  std::string name;
  std::string summary;
  std::unique_ptr<Command> command;
};

// Parses the command line and runs the command that it names, or prints help.
ExitCode ParseAndRun(const std::vector<NamedCommand>& commands, int argc, char** argv);

}  // namespace opexpand::cli
