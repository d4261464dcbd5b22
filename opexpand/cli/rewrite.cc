// The commands that fit a model to a target: rewrite, and check, which only tells what a rewrite would do.
#include <filesystem>
#include <optional>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/preparation.h"
#include "opexpand/cli/print.h"
#include "opexpand/cli/report.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"

namespace opexpand::cli {
namespace {

// What the two commands have worked out from their common arguments.
struct Fitting {
  const Toolkit& toolkit;
  const Target& target;
  RewriteOptions options;
  std::string path;
  Model original;
  Prepared prepared;
};

// Absolute and free of links, as far as it exists.
std::filesystem::path Resolved(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  return error ? std::filesystem::path(path) : resolved;
}

class FittingCommand : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("model", "FILE", path_, "An .onnx file, or ONNX text (.onnxtxt)");
    target_.Declare(arguments);
    preparation_.Declare(arguments);
    extensions_.Declare(arguments);
    arguments.Flag("-v,--verbose", verbose_, "Trace each decision on standard error");
  }

  ExitCode Run() final {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    const Target target = target_.MakeTarget(*toolkit);
    Fitting fitting = {.toolkit = *toolkit, .target = target, .options = target_.MakeRewriteOptions(), .path = path_};
    fitting.original = toolkit->Load(path_);
    fitting.prepared =
        WithContext([&] { return path_; }, [&] { return preparation_.Apply(fitting.original, *toolkit); });
    if (verbose_) {
      fitting.options.lowering.trace = Trace;
    } else {
      fitting.options.lowering.progress = [](size_t done, size_t total) { ShowProgress("Rewriting", done, total); };
    }
    return Fit(fitting);
  }

 private:
  virtual ExitCode Fit(Fitting& fitting) = 0;

  std::string path_;
  TargetOptions target_;
  PreparationOptions preparation_;
  ExtensionOptions extensions_;
  bool verbose_ = false;
};

class RewriteModel : public FittingCommand {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Required("-o,--output", "FILE", output_, "Where to write the result; .onnxtxt gives ONNX text");
    FittingCommand::Declare(arguments);
    arguments.Flag("--partial", partial_, "Leave the nodes that can't be lowered, instead of failing");
    arguments.Option("--report", "FILE.json", report_, "List what each node became, and which must stay in float32");
    arguments.Flag("--verify", verify_, "Write the result only if it computes what the original does");
    comparison_.Declare(arguments);
  }

 private:
  ExitCode Fit(Fitting& fitting) override {
    if (!verify_ && comparison_.any_given()) ThrowInvalid("--inputs, --rtol, --atol and --ort-ops need --verify");
    fitting.options.partial = partial_;
    CheckDestinations(fitting);
    const Rewritten result = WithContext([&] { return fitting.path; }, [&] { return RewriteOrAdvise(fitting); });
    Summarise(fitting, result);
    if (const ExitCode code = verify_ ? Verify(fitting, result.model) : ExitCode::kDone; code != ExitCode::kDone) {
      PrintError(Format("{} was not written, since {}", output_,
                        code == ExitCode::kFailed ? "its results differ" : "it could not be verified"));
      return code;
    }
    // A failure to write either file leaves both as they were.
    std::optional<AtomicFile> report;
    if (!report_.empty()) report.emplace(report_).Write(RewriteJson(result, fitting.target, fitting.toolkit.rules()));
    ShowProgress("Writing");
    Toolkit::Save(result.model, output_);
    if (report) report->Commit();
    Print("Wrote {}", output_);
    return ExitCode::kDone;
  }

  // The result may take the place of the model, but nothing else may, nor that of the weights.
  void CheckDestinations(const Fitting& fitting) const {
    for (const std::string& path : {output_, report_}) {
      if (!path.empty() && HasDataAt(fitting.original.graph, path)) {
        ThrowInvalid("{} holds the weights of {}, and won't be replaced", path, fitting.path);
      }
    }
    if (report_.empty()) return;
    if (Resolved(report_) == Resolved(fitting.path) || Resolved(report_) == Resolved(output_) ||
        HasExtension(report_, ".data")) {
      ThrowInvalid("--report {} would take the place of a model or its data", report_);
    }
  }

  static Rewritten RewriteOrAdvise(const Fitting& fitting) {
    try {
      return fitting.toolkit.Rewrite(fitting.prepared.model, fitting.target, fitting.options);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      const Strings dims = DimNames(fitting.prepared.model.graph);
      if (fitting.target.demands().static_shapes && !dims.empty()) {
        ThrowUnsupported("{}\n{} needs fixed shapes: give --dim {}=SIZE", error.what(), fitting.target.name(),
                         Join(dims, "=SIZE --dim "));
      }
      ThrowUnsupported("{}\n'opexpand check', on the same model and target, tells what to try", error.what());
    }
  }

  static void Summarise(const Fitting& fitting, const Rewritten& result) {
    Print("{} at opset {} became {} for target {} at opset {}", Count(fitting.original.graph.node_count(), "node"),
          fitting.original.opset, result.model.graph.node_count(), fitting.target.name(), result.model.opset);
    const std::vector<Finding> findings = GroupDecisions(result.decisions);
    PrintFusions(result.fusions);
    PrintFindings(findings, /*with_reasons=*/false);
    for (const std::string& warning : result.warnings) Warn(warning);
    for (const auto& [decision, nodes, advice] : findings) {
      if (decision.outcome != Decision::Outcome::kBlocked) continue;
      Warn(Format("{} stays illegal in {}: {}", decision.op, Count(std::ssize(nodes), "node"), decision.why_illegal));
    }
  }

  ExitCode Verify(const Fitting& fitting, const Model& result) const {
    ShowProgress("Verifying");
    VerifyOptions options = comparison_.MakeVerifyOptions(result);
    options.frozen_inputs = fitting.prepared.frozen_inputs;
    const std::optional<Model>& cut = fitting.prepared.cut_original;
    return Conclude(
        fitting.toolkit.Verify(cut ? Subject{*cut} : Subject{fitting.original, fitting.path}, {result}, options));
  }

  std::string output_;
  std::string report_;
  ComparisonOptions comparison_;
  bool verify_ = false;
  bool partial_ = false;
};

class Check : public FittingCommand {
 public:
  void Declare(Arguments& arguments) override {
    FittingCommand::Declare(arguments);
    arguments.Flag("--json", json_, "Print JSON");
  }

 private:
  ExitCode Fit(Fitting& fitting) override {
    const auto assess = [&] {
      return Assess(fitting.toolkit, fitting.prepared.model, fitting.target, fitting.options);
    };
    const Assessment assessment = WithContext([&] { return fitting.path; }, assess);
    const Strings notes = fitting.target.NotesFor(assessment.rewritten.model.graph);
    if (json_) {
      PrintLine(AssessmentJson(assessment, fitting.target, notes));
    } else {
      PrintForPeople(fitting, assessment, notes);
    }
    return assessment.blocked_nodes == 0 ? ExitCode::kDone : ExitCode::kFailed;
  }

  static void PrintForPeople(const Fitting& fitting, const Assessment& assessment, const Strings& notes) {
    const Rewritten& result = assessment.rewritten;
    Print("{} on target {} at opset {}: {}", fitting.path, fitting.target.name(), result.model.opset,
          result.decisions.empty() ? "every node is legal"
                                   : Format("{} illegal, {} blocked", Count(std::ssize(result.decisions), "node"),
                                            assessment.blocked_nodes));
    PrintFusions(result.fusions);
    PrintFindings(assessment.findings, /*with_reasons=*/true);
    PrintLine("");
    for (const std::string& warning : result.warnings) Print("Warning: {}", warning);
    for (const std::string& note : notes) Print("Note: {}", note);
    Print("Rewritten, it would have {} and take about {}.", Count(result.model.graph.node_count(), "node"),
          Bytes(assessment.projected_bytes));
  }

  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> RewriteCommand() { return std::make_unique<RewriteModel>(); }
std::unique_ptr<Command> CheckCommand() { return std::make_unique<Check>(); }

}  // namespace opexpand::cli
