#include "opexpand/cli/options.h"

#include <algorithm>

#include "opexpand/cli/print.h"
#include "opexpand/cli/program.h"
#include "opexpand/formats/counts.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kDimForm = "NAME=SIZE|NAME=MIN:MAX";

}  // namespace

std::pair<std::string, std::string> SplitAssignment(const std::string& text, std::string_view option,
                                                    std::string_view form) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) ThrowInvalid("{} takes {}, not '{}'", option, form, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

std::vector<InputValue> ParseInputValues(const Strings& arguments, const Graph& graph) {
  std::vector<InputValue> values;
  for (const std::string& text : arguments) {
    size_t length = 0;
    for (const GraphInput& input : graph.inputs) {
      const std::string& name = graph.value(input.value).name;
      if (text == name || text.starts_with(name + "=")) length = std::max(length, name.size());
    }
    if (length == 0) length = text.rfind('=');
    InputValue& value = values.emplace_back(text.substr(0, length));
    if (length < text.size()) value.text = text.substr(length + 1);
  }
  return values;
}

void ExtensionOptions::Declare(Arguments& arguments) {
  arguments.Option("--plugin", "LIB", plugins_, "A shared library that registers ops, rules, patterns or kernels");
  arguments.Option("--rules", "FILE", rule_files_,
                   "ONNX functions, as text or in a model, or a Python file, with rules");
}

std::unique_ptr<const Toolkit> ExtensionOptions::MakeToolkit(const std::shared_ptr<World>& world) const {
  auto toolkit = std::make_unique<Toolkit>(world);
  toolkit->SetScriptLoader(TheHost().load_script);
  for (const std::string& path : plugins_) toolkit->LoadPlugin(path);
  for (const std::string& path : rule_files_) toolkit->LoadRules(path);
  return toolkit;
}

void DimOptions::Declare(Arguments& arguments, const std::string& help) {
  arguments.Option("--dim", std::string(kDimForm), dims_, help);
}

NamedBounds DimOptions::Parse() const {
  NamedBounds bounds;
  for (const std::string& argument : dims_) {
    const auto [name, text] = SplitAssignment(argument, "--dim", kDimForm);
    const auto range = ParseRange(text);
    if (!range) ThrowInvalid("--dim takes {}, not '{}'", kDimForm, argument);
    if (!bounds.emplace(name, DimBounds{range->first, range->second}).second) {
      ThrowInvalid("--dim: '{}' is given twice", name);
    }
  }
  return bounds;
}

void ComparisonOptions::Declare(Arguments& arguments, Use use) {
  ComparisonRequest& request = request_;
  arguments.Option("--inputs", "DIR|FILE.npz", request.inputs,
                   use == Use::kJudging ? "Real samples: .npz, NAME.npy or input_N.pb files, or photos"
                                        : "The samples: .npz, NAME.npy, input_N.pb or photos (default: seeded ones)");
  arguments.Option("-i,--input", "NAME=FILE", files_, "One input of one more sample, from a .npy or .pb file");
  arguments.Option("--ort", "LIB", request.ort, "Another ONNX Runtime library than the one that comes with opexpand");
  arguments.Option("--ort-ops", "LIB", request.ort_ops, "A library of custom ops for ONNX Runtime");
  if (use == Use::kMeasuring) return;
  arguments.Option("--save-failure", "DIR", request.save_failure,
                   "Write the piece that differs there, with its inputs");
  arguments.Option("--rtol", "R", request.rtol, "Relative tolerance for floats (default: by dtype)");
  arguments.Option("--atol", "A", request.atol, "Absolute tolerance for floats (default: for each element)");
}

ComparisonRequest ComparisonOptions::Parse(const Graph& graph) const {
  ComparisonRequest request = request_;
  request.values = ParseInputValues(files_, graph);
  return request;
}

void BackendOptions::Declare(Arguments& arguments, Use use) {
  arguments.Option("--backend", "NAME|ADAPTER.py", request_.name,
                   Format("{}: {}",
                          use == Use::kJudging   ? "Rewrite until this backend is seen to compute the model right"
                          : use == Use::kPlacing ? "Mark the nodes that this backend leaves to the CPU"
                                                 : "Run the other model on this backend",
                          Join(BuiltinBackendNames())));
  arguments.Option("--backend-python", "PYTHON", request_.python,
                   Format("The interpreter that has its package (default: {})", TheHost().python));
  arguments.Option("--backend-timeout", "SECONDS", request_.timeout,
                   "How long it may take over one model (default: by the model's size)");
  if (use != Use::kJudging) return;
  arguments.Option("--backend-budget", "SECONDS", request_.budget,
                   "How long the search may take (default: at least 75 of the backend's)");
  arguments.Option("--learn", "FILE.toml", request_.learn,
                   "Write what it showed as a target, which gives the same result without it");
}

std::optional<BackendRequest> BackendOptions::Parse() const {
  BackendRequest request = request_;
  if (request.python.empty()) request.python = TheHost().python;
  if (!request.name.empty()) return request;
  if (!request_.python.empty() || !request.learn.empty() || request.timeout || request.budget) {
    ThrowInvalid("--learn and the --backend-* options need --backend");
  }
  return std::nullopt;
}

ExitCode ExitCodeOf(Verdict verdict) {
  return verdict == Verdict::kPassed   ? ExitCode::kDone
         : verdict == Verdict::kFailed ? ExitCode::kFailed
                                       : ExitCode::kNotVerified;
}

ExitCode Conclude(const Verification& verification) {
  PrintLine(ToString(verification));
  if (verification.verdict() == Verdict::kNotVerified) {
    PrintLine("Give inputs, and outputs that you trust, with --inputs; or custom kernels with --ort-ops LIB.");
  }
  return ExitCodeOf(verification.verdict());
}

}  // namespace opexpand::cli
