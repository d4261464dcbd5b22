// The commands that fit a model to a target: rewrite, and check, which only tells what a rewrite would do.
#include <algorithm>
#include <cstdio>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/preparation.h"
#include "opexpand/cli/print.h"
#include "opexpand/cli/report.h"
#include "opexpand/formats/file.h"

namespace opexpand::cli {
namespace {

// What the two commands have worked out from their common arguments.
struct Job {
  const Toolkit& toolkit;
  const Target& target;
  RewriteOptions options;
  std::string path;
  Model original;
  Prepared prepared;
};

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
    Job job = {.toolkit = *toolkit, .target = target, .options = target_.MakeRewriteOptions(), .path = path_};
    job.original = toolkit->Load(path_);
    job.prepared = preparation_.Apply(job.original, *toolkit);
    if (verbose_) {
      job.options.lowering.trace = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
    } else {
      job.options.lowering.progress = [](size_t done, size_t total) { ShowProgress("Rewriting", done, total); };
    }
    return Fit(job);
  }

 private:
  virtual ExitCode Fit(Job& job) = 0;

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
  ExitCode Fit(Job& job) override {
    if (!verify_ && comparison_.any_given()) ThrowInvalid("--inputs, --rtol, --atol and --ort-ops need --verify");
    job.options.partial = partial_;
    const Rewritten result = RewriteOrAdvise(job);
    Summarise(job, result);
    if (const ExitCode code = verify_ ? Verify(job, result.model) : ExitCode::kDone; code != ExitCode::kDone) {
      PrintError(Format("{} was not written, since {}", output_,
                        code == ExitCode::kFailed ? "its results differ" : "it could not be verified"));
      return code;
    }
    // The report goes first, so that a failure to write it leaves the output as it was.
    if (!report_.empty()) WriteWholeFile(report_, RewriteJson(result, job.target, job.toolkit.rules()));
    ShowProgress("Writing");
    Toolkit::Save(result.model, output_);
    Print("Wrote {}", output_);
    return ExitCode::kDone;
  }

  static Rewritten RewriteOrAdvise(const Job& job) {
    try {
      return job.toolkit.Rewrite(job.prepared.model, job.target, job.options);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      const Strings dims = DimNames(job.prepared.model.graph);
      if (job.target.demands().static_shapes && !dims.empty()) {
        ThrowUnsupported("{}\n{} needs fixed shapes: give --dim {}=SIZE", error.what(), job.target.name(),
                         Join(dims, "=SIZE --dim "));
      }
      ThrowUnsupported("{}\n'opexpand check', on the same model and target, tells what to try", error.what());
    }
  }

  static void Summarise(const Job& job, const Rewritten& result) {
    Print("{} at opset {} became {} for target {} at opset {}", Count(job.original.graph.node_count(), "node"),
          job.original.opset, result.model.graph.node_count(), job.target.name(), result.model.opset);
    const std::vector<Finding> findings = GroupDecisions(result.decisions);
    PrintFusions(result.fusions);
    PrintFindings(findings, /*with_reasons=*/false);
    for (const std::string& warning : result.warnings) Warn(warning);
    for (const auto& [decision, nodes, advice] : findings) {
      if (decision.outcome != Decision::Outcome::kBlocked) continue;
      Warn(Format("{} stays illegal in {}: {}", decision.op, Count(std::ssize(nodes), "node"), decision.why_illegal));
    }
  }

  ExitCode Verify(const Job& job, const Model& result) const {
    ShowProgress("Verifying");
    VerifyOptions options = comparison_.MakeVerifyOptions(result.graph);
    options.frozen_inputs = job.prepared.frozen_inputs;
    const std::optional<Model>& cut = job.prepared.cut_original;
    return Conclude(job.toolkit.Verify(cut ? Subject{*cut} : Subject{job.original, job.path}, {result}, options));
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
  ExitCode Fit(Job& job) override {
    const Assessment assessment = Assess(job.toolkit, job.prepared.model, job.target, job.options);
    const Strings notes = job.target.NotesFor(assessment.rewritten.model.graph);
    if (json_) {
      PrintLine(AssessmentJson(assessment, job.target, notes));
    } else {
      PrintForPeople(job, assessment, notes);
    }
    return assessment.blocked_nodes == 0 ? ExitCode::kDone : ExitCode::kFailed;
  }

  static void PrintForPeople(const Job& job, const Assessment& assessment, const Strings& notes) {
    const Rewritten& result = assessment.rewritten;
    Print("{} on target {} at opset {}: {}", job.path, job.target.name(), result.model.opset,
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
