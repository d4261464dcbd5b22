// The commands rewrite and check.
#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/cli/surgery_options.h"
#include "opexpand/formats/counts.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kShapeForm = "INPUT=1,3,224,224";

TypeMap ParseConversions(const Strings& arguments) {
  const auto dtype_named = [](const std::string& name) {
    const std::optional<DType> dtype = DTypeFromName(name);
    if (!dtype) ThrowInvalid("--convert: '{}' is none of {}", name, kFloatTypes | kIndexTypes);
    return *dtype;
  };
  TypeMap types;
  for (const std::string& argument : arguments) {
    const auto [from, to] = SplitAssignment(argument, "--convert", "TYPE=TYPE");
    if (!types.emplace(dtype_named(from), dtype_named(to)).second) ThrowInvalid("--convert: {} is given twice", from);
  }
  return types;
}

// For a command that does not verify.
void RefuseUnused(const ComparisonRequest& comparison, const CheckRequest& request) {
  if (comparison.rtol || comparison.atol) ThrowInvalid("--rtol and --atol need --verify");
  if (request.backend) return;
  if (!comparison.ort.empty() || !comparison.ort_ops.empty() || !comparison.save_failure.empty()) {
    ThrowInvalid("--ort, --ort-ops and --save-failure need --verify or --backend");
  }
}

class FittingCommand : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    arguments.Option("--target", "NAME|FILE.toml", request_.target,
                     "What the backend accepts; see 'opexpand targets'. Required, unless --backend is given");
    backend_.Declare(arguments);
    arguments.Option("--opset", "N", request_.opset,
                     "The opset to write (default: the model's, within the target's range)");
    arguments.Option("--expand", "OP", request_.expand, "Expand this op even if the target has it");
    arguments.Option("--keep", "OP", request_.keep, "Keep this op even if the target lacks it");
    arguments.Flag("--allow-approximate", request_.allow_approximate,
                   "Also use rules that are less exact than float32 rounding");
    arguments.Flag("--simplify", request_.simplify, "Also merge, shorten and fold the nodes that are legal");
    arguments.Flag("--implicit-casts", request_.implicit_casts, "Insert casts where an op's inputs have mixed types");
    dims_.Declare(arguments, "Fix a named dim, or record its bounds");
    arguments.Option("--shape", std::string(kShapeForm), shapes_,
                     "Fix an input's shape, whether its dims have names or not");
    arguments.Option("--const", "INPUT[=VALUE]", constants_,
                     "Freeze an input at its default, at JSON, or at a .npy or .pb file");
    arguments.Flag("--const-defaults", request_.preparation.const_defaults, "Freeze every input that has a default");
    arguments.Option("--from", "TENSOR", request_.preparation.from, "Cut the graph: make this tensor an input");
    arguments.Option("--to", "TENSOR", request_.preparation.to, "Cut the graph: make these tensors the outputs");
    surgery_.Declare(arguments);
    arguments.Option("--pad-nms", "BOXES", request_.preparation.pad_nms,
                     "Give NonMaxSuppression a fixed result, of at most so many boxes for each class");
    arguments.Option("--convert", "TYPE=TYPE", conversions_,
                     "Change a dtype in weights, inputs and outputs, as int64=int32");
    arguments.Decibels("--min-snr", request_.min_snr_db,
                       "The signal-to-noise ratio that each output must reach in narrow numbers (default: 20)");
    arguments.Option("--cache", "LENGTH", request_.cache,
                     "Give a decoder a cache of this many rows; -o then names a folder for its two graphs");
    arguments.Option("--chunk", "N", request_.chunk,
                     "The tokens of a prompt that are read at once (default: a quarter of the cache, at most 64)");
    extensions_.Declare(arguments);
    arguments.Flag("-v,--verbose", verbose_, "Trace each decision and each pass on standard error");
    arguments.Option("--dump-passes", "DIR", request_.dump_passes, "Write the model there after each pass");
    comparison_.Declare(arguments);
  }

  ExitCode Run() final {
    request_.backend = backend_.Parse();
    if (request_.target.empty() && !request_.backend) ThrowInvalid("--target is required, or else --backend");
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Model model = request_.cache ? toolkit->LoadToRun(path_) : toolkit->Load(path_);
    ModelPreparation& preparation = request_.preparation;
    preparation.dims = dims_.Parse();
    for (const std::string& argument : shapes_) {
      const auto [input, text] = SplitAssignment(argument, "--shape", kShapeForm);
      const std::optional<Ints> sizes = ParseCounts(text);
      if (!sizes) ThrowInvalid("--shape takes {}, not '{}'", kShapeForm, argument);
      preparation.shapes.emplace_back(input, *sizes);
    }
    preparation.constants = ParseInputValues(constants_, model.graph);
    preparation.surgery = surgery_.Parse();
    preparation.conversions = ParseConversions(conversions_);
    request_.observer = verbose_ ? CommandObserver{.trace = Trace} : CommandObserver{.progress = ShowProgress};
    const ComparisonRequest comparison = comparison_.Parse(model.graph);
    preparation.range_inputs = comparison.inputs;
    preparation.range_values = comparison.values;
    request_.backend_samples = comparison;
    if (request_.backend) request_.backend->save_failure = comparison.save_failure;
    return Fit(*toolkit, {model, path_}, request_, comparison);
  }

 private:
  virtual ExitCode Fit(const Toolkit& toolkit, const Subject& model, const CheckRequest& request,
                       const ComparisonRequest& comparison) = 0;

  std::string path_;
  CheckRequest request_;
  DimOptions dims_;
  Strings shapes_;
  Strings constants_;
  SurgeryOptions surgery_;
  Strings conversions_;
  ExtensionOptions extensions_;
  BackendOptions backend_;
  ComparisonOptions comparison_;
  bool verbose_ = false;
};

class RewriteModel : public FittingCommand {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("-o,--output", "FILE", request_.output, "Where to write the result; .onnxtxt gives ONNX text");
    FittingCommand::Declare(arguments);
    arguments.Option("--quantize", "int8|int16|auto", quantize_,
                     "Quantise it as the target wants, on the samples of --inputs");
    arguments.Flag("--partial", request_.partial, "Leave the nodes that can't be lowered, instead of failing");
    arguments.Flag("--split", request_.split,
                   "Write parts for the target and for the CPU, into the folder that -o names");
    arguments.Option("--report", "FILE.json", request_.report,
                     "List what each node became, and which must stay in float32");
    arguments.Option("--save-compiled", "DIR", save_compiled_, "Keep the backend's own file, as it was judged, there");
    arguments.Flag("--verify", verify_, "Write the result only if it computes what the original does");
    arguments.Flag("--json", json_, "Print the report, with the verification, as JSON");
  }

 private:
  ExitCode Fit(const Toolkit& toolkit, const Subject& model, const CheckRequest& fit,
               const ComparisonRequest& comparison) override {
    if (request_.output.empty()) ThrowInvalid("-o needs the name of a file");
    request_.fit = fit;
    if (!save_compiled_.empty() && !fit.backend) ThrowInvalid("--save-compiled needs --backend");
    if (request_.fit.backend) request_.fit.backend->save_compiled = save_compiled_;
    request_.lists_nodes = json_;
    if (!quantize_.empty()) request_.quantize = QuantizationNamed(quantize_);
    if (verify_) request_.verify = comparison;
    if (!verify_) RefuseUnused(comparison, fit);
    ExitCode code = ExitCode::kDone;
    const auto summarise = [&](const RewriteReport& report) {
      PrintLine(json_ ? ToJson(report) : ToString(report));
      for (const std::string& warning : report.warnings) Warn(warning);
      if (report.verification)
        code = json_ ? ExitCodeOf(report.verification->verdict()) : Conclude(*report.verification);
      Flush();
    };
    request_.before_replacing = summarise;
    const RewriteReport report = toolkit.RewriteModel(model, request_);
    const bool is_poor = report.quantization && !report.quantization->accepted();
    if (report.accepted() && !json_) PrintIfPossible("Wrote " + request_.output);
    if (!report.accepted()) {
      summarise(report);
      PrintError(Format("{} was not written, since {}", request_.output,
                        is_poor                     ? "it is not accurate enough"
                        : code == ExitCode::kDone   ? "the backend fails it"
                        : code == ExitCode::kFailed ? "its results differ"
                                                    : "it could not be verified"));
    }
    return is_poor || (report.backend && !report.backend->accepted()) ? ExitCode::kFailed : code;
  }

  RewriteRequest request_;
  std::string quantize_;
  std::string save_compiled_;
  bool json_ = false;
  bool verify_ = false;
};

class Check : public FittingCommand {
 public:
  void Declare(Arguments& arguments) override {
    FittingCommand::Declare(arguments);
    arguments.Flag("--json", json_, "Print JSON");
  }

 private:
  ExitCode Fit(const Toolkit& toolkit, const Subject& model, const CheckRequest& request,
               const ComparisonRequest& comparison) override {
    RefuseUnused(comparison, request);
    const CheckReport report = toolkit.CheckModel(model, request);
    PrintLine(json_ ? ToJson(report) : ToString(report));
    return report.accepted() ? ExitCode::kDone : ExitCode::kFailed;
  }

  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> RewriteCommand() { return std::make_unique<RewriteModel>(); }
std::unique_ptr<Command> CheckCommand() { return std::make_unique<Check>(); }

}  // namespace opexpand::cli
