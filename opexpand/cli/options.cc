#include "opexpand/cli/options.h"

#include <algorithm>
#include <filesystem>

#include "opexpand/cli/job.h"
#include "opexpand/cli/print.h"
#include "opexpand/formats/counts.h"
#include "opexpand/formats/tensor_file.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kDimForm = "NAME=SIZE|NAME=MIN:MAX";

// The report tells of any others that don't.
void CheckThatOneFits(const std::vector<Sample>& samples, const Model& model) {
  for (const Sample& sample : samples) {
    try {
      return WithContext([&] { return sample.label; }, [&] { CheckInputs(model, sample.inputs); });
    } catch (const Error&) {
      if (&sample == &samples.back()) throw;
    }
  }
}

}  // namespace

std::pair<std::string, std::string> SplitAssignment(const std::string& text, std::string_view option,
                                                    std::string_view form) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) ThrowInvalid("{} takes {}, not '{}'", option, form, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

std::pair<std::string, std::optional<std::string>> SplitAtInput(const std::string& text, const Graph& graph) {
  size_t length = 0;
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.value(input.value).name;
    if (text == name || text.starts_with(name + "=")) length = std::max(length, name.size());
  }
  if (length == 0) length = text.rfind('=');
  if (length >= text.size()) return {text, std::nullopt};
  return {text.substr(0, length), text.substr(length + 1)};
}

void ExtensionOptions::Declare(Arguments& arguments) {
  arguments.Option("--plugin", "LIB", plugins_, "A shared library that registers ops, rules, patterns or kernels");
  arguments.Option("--rules", "FILE", rule_files_, "ONNX functions, as text or in a model, to use as rules");
}

std::unique_ptr<const Toolkit> ExtensionOptions::MakeToolkit(const std::shared_ptr<World>& world) const {
  auto toolkit = std::make_unique<Toolkit>(world);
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
    if (!bounds.emplace(name, DimBounds{range->first, range->second}).second)
      ThrowInvalid("--dim: '{}' is given twice", name);
  }
  return bounds;
}

void DimOptions::ApplyTo(Model& model) const {
  const NamedBounds bounds = Parse();
  WithContext([] { return "--dim"; }, [&] { SetDims(model, bounds); });
}

DimSizes DimOptions::BoundAndGetSizes(Model& model) const {
  if (dims_.empty()) return {};
  Model checked = model;
  ApplyTo(checked);
  DimSizes sizes;
  for (const auto& [name, bounds] : Parse()) {
    model.bounds[name] = bounds;
    if (bounds.min == bounds.max) sizes[name] = bounds.min;
  }
  return sizes;
}

void TargetOptions::Declare(Arguments& arguments) {
  arguments.Required("--target", "NAME|FILE.toml", target_, "What the backend accepts; see 'opexpand targets'");
  arguments.Option("--opset", "N", opset_, "The opset to write (default: the model's, within the target's range)");
  arguments.Option("--expand", "OP", expand_, "Expand this op even if the target has it");
  arguments.Option("--keep", "OP", keep_, "Keep this op even if the target lacks it");
  arguments.Flag("--allow-approximate", allow_approximate_, "Also use rules that are less exact than float32 rounding");
  arguments.Flag("--implicit-casts", implicit_casts_, "Insert casts where an op's inputs have mixed types");
}

Target TargetOptions::MakeTarget(const Toolkit& toolkit) const {
  Target target = toolkit.FindTarget(target_);
  for (const std::string& op : expand_) {
    if (std::ranges::count(keep_, op) > 0) ThrowInvalid("{} is named by both --expand and --keep", op);
    target.Expand(WithContext([] { return "--expand"; }, [&] { return toolkit.ops().Get(op); })->name);
  }
  for (const std::string& op : keep_) {
    // An op of another domain needs no declaration to be kept.
    if (op.find('.') == std::string::npos) WithContext([] { return "--keep"; }, [&] { toolkit.ops().Get(op); });
    target.Keep(op);
  }
  return target;
}

RewriteOptions TargetOptions::MakeRewriteOptions() const {
  return {.opset = opset_, .lowering = {.implicit_casts = implicit_casts_, .allow_approximate = allow_approximate_}};
}

void ComparisonOptions::Declare(Arguments& arguments) {
  arguments.Option("--inputs", "DIR", folder_, "Verify on these input_N.pb, against any output_N.pb beside them");
  arguments.Option("--rtol", "R", rtol_, "Relative tolerance for floats (default: by dtype)");
  arguments.Option("--atol", "A", atol_, "Absolute tolerance for floats (default: by dtype and magnitude)");
  arguments.Option("--ort-ops", "LIB", ort_ops_, "A library of custom ops for ONNX Runtime");
}

VerifyOptions ComparisonOptions::MakeVerifyOptions(const Model& model) const {
  for (const std::string& library : ort_ops_) {
    if (!std::filesystem::is_regular_file(library)) ThrowInvalid("--ort-ops {}: no such file", library);
  }
  VerifyOptions options = {.rtol = rtol_, .atol = atol_, .ort_op_libraries = ort_ops_, .isolate_ort = true};
  if (folder_.empty()) return options;
  options.samples = ReadSamples(model.graph, folder_);
  CheckThatOneFits(options.samples, model);
  return options;
}

ExitCode Conclude(const Verification& verification) {
  PrintLine(ToString(verification));
  switch (verification.verdict()) {
    case Verdict::kPassed: return ExitCode::kDone;
    case Verdict::kFailed: return ExitCode::kFailed;
    default:
      PrintLine("Give inputs, and outputs that you trust, with --inputs DIR; or custom kernels with --ort-ops LIB.");
      return ExitCode::kNotVerified;
  }
}

void InputOptions::Declare(Arguments& arguments) {
  arguments.Option("--inputs", "DIR", folder_, "A folder of input_N.pb (default: seeded inputs)");
  arguments.Option("-i,--input", "NAME=FILE", files_, "One input, from a .npy or .pb file");
  dims_.Declare(arguments, "The size of a dim of the seeded inputs");
}

Sample InputOptions::MakeSample(Model& model, const std::string& path, const World& world) const {
  const DimSizes sizes = dims_.BoundAndGetSizes(model);
  if (!folder_.empty() && !files_.empty()) ThrowInvalid("give --inputs or -i, not both");
  const std::string folder = ForRank(folder_, world);
  if (!folder.empty()) return {.label = folder, .inputs = ReadInputs(model.graph, folder)};
  if (files_.empty()) return WithContext([&] { return path; }, [&] { return SeededSample(model, 0, sizes); });
  Sample sample = {.label = "the given inputs"};
  for (const std::string& argument : files_) {
    const auto [name, file] = SplitAtInput(argument, model.graph);
    if (!file) ThrowInvalid("-i takes NAME=FILE, not '{}'", argument);
    if (!sample.inputs.emplace(name, ReadTensor(ForRank(*file, world)).tensor).second) {
      ThrowInvalid("-i: '{}' is given twice", name);
    }
  }
  return sample;
}

}  // namespace opexpand::cli
