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

// Splits "INPUT=VALUE" after the longest of the graph's input names that fits, since either part may have a '='.
// Without such a name it splits at the last '='. There may be no value.
std::pair<std::string, std::optional<std::string>> SplitAtInput(const std::string& text, const Graph& graph);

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
  // Fixes or bounds the model's dims.
  void ApplyTo(Model& model) const;
  // For making up inputs: leaves the model's dims dynamic, and returns the sizes that were fixed.
  DimSizes BoundAndGetSizes(Model& model) const;

 private:
  NamedBounds Parse() const;

  Strings dims_;
};

// --target, and all that adjusts it or the rewrite.
class TargetOptions {
 public:
  void Declare(Arguments& arguments);
  Target MakeTarget(const Toolkit& toolkit) const;
  RewriteOptions MakeRewriteOptions() const;

 private:
  std::string target_;
  std::optional<int> opset_;
  Strings expand_;
  Strings keep_;
  bool allow_approximate_ = false;
  bool implicit_casts_ = false;
};

// How results are compared: --inputs, --rtol, --atol and --ort-ops.
class ComparisonOptions {
 public:
  void Declare(Arguments& arguments);
  bool any_given() const { return !folder_.empty() || rtol_ || atol_ || !ort_ops_.empty(); }
  // The user's samples are matched to the inputs and outputs of `model`. Throws if it takes none of them.
  VerifyOptions MakeVerifyOptions(const Model& model) const;

 private:
  std::string folder_;
  std::optional<double> rtol_;
  std::optional<double> atol_;
  Strings ort_ops_;
};

// Prints the report, and returns the exit code that it calls for.
ExitCode Conclude(const Verification& verification);

// The inputs of `run` and `bench`: --inputs, -i and --dim.
class InputOptions {
 public:
  void Declare(Arguments& arguments);
  // The user's inputs or, if there are none, seeded ones. `path` is the model's.
  Sample MakeSample(Model& model, const std::string& path, const World& world) const;

 private:
  std::string folder_;
  Strings files_;
  DimOptions dims_;
};

}  // namespace opexpand::cli
