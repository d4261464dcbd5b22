// The groups of options that several commands share.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "opexpand/cli/arguments.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand::cli {

// Splits "NAME=VALUE" at the last '='. Throws, naming the option and showing `form`, if there is none.
std::pair<std::string, std::string> SplitAssignment(const std::string& text, std::string_view option,
                                                    std::string_view form);

// Splits each "INPUT=VALUE" after the longest of the graph's input names that fits, since either part may have a '='.
// Without such a name it splits at the last '='. There may be no value.
std::vector<InputValue> ParseInputValues(const Strings& arguments, const Graph& graph);

// --plugin and --rules.
class ExtensionOptions {
 public:
  void Declare(Arguments& arguments);
  std::unique_ptr<const Toolkit> MakeToolkit(const std::shared_ptr<World>& world = std::make_shared<World>()) const;

 private:
  Strings plugins_;
  Strings rule_files_;
};

// --dim.
class DimOptions {
 public:
  void Declare(Arguments& arguments, const std::string& help);
  NamedBounds Parse() const;

 private:
  Strings dims_;
};

// A command that only measures takes fewer options than one that gives a verdict.
enum class Use { kJudging, kMeasuring, kPlacing };

// How results are compared: --inputs, -i, --rtol, --atol, --ort, --ort-ops and --save-failure.
class ComparisonOptions {
 public:
  void Declare(Arguments& arguments, Use use = Use::kJudging);
  ComparisonRequest Parse(const Graph& graph) const;

 private:
  ComparisonRequest request_;
  Strings files_;
};

// --backend and its settings.
class BackendOptions {
 public:
  void Declare(Arguments& arguments, Use use = Use::kJudging);
  std::optional<BackendRequest> Parse() const;

 private:
  BackendRequest request_ = {.python = ""};
};

ExitCode ExitCodeOf(Verdict verdict);
// Prints the report, and returns the exit code that it calls for.
ExitCode Conclude(const Verification& verification);

}  // namespace opexpand::cli
