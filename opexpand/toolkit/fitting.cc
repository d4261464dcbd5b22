// The commands that fit a model to a target: rewrite, and check, which only tells what a rewrite would do.
#include <algorithm>
#include <filesystem>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/toolkit/assessment.h"
#include "opexpand/toolkit/comparison.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/wording.h"

namespace opexpand {
namespace {

Target MakeTarget(const Toolkit& toolkit, const CheckRequest& request) {
  Target target = toolkit.FindTarget(request.target);
  for (const std::string& op : request.expand) {
    if (std::ranges::count(request.keep, op) > 0) ThrowInvalid("{} is named by both --expand and --keep", op);
    target.Expand(WithContext([] { return "--expand"; }, [&] { return toolkit.ops().Get(op); })->name);
  }
  for (const std::string& op : request.keep) {
    // An op of another domain needs no declaration to be kept.
    if (op.find('.') == std::string::npos) WithContext([] { return "--keep"; }, [&] { toolkit.ops().Get(op); });
    target.Keep(op);
  }
  return target;
}

InputFiles FilesOf(const Toolkit& toolkit, const Subject& model, const Target& target, const CheckRequest& request) {
  InputFiles files(toolkit, model);
  for (const std::string& path : target.files()) files.Add(path, "the target");
  files.Add(request.preparation.constants);
  files.Add({.inputs = request.preparation.range_inputs, .values = request.preparation.range_values});
  return files;
}

void CheckDestinations(const InputFiles& files, const RewriteRequest& request) {
  files.ProtectAllButModel(request.output);
  WithContext([] { return "--report"; }, [&] { files.Protect(request.report); });
  if (request.verify) files.ProtectFromFailure(request.verify->save_failure);
  if (IsSameFile(request.report, request.output) || HasExtension(request.report, ".data")) {
    ThrowInvalid("--report {} would take the place of a model or its data", request.report);
  }
}

void Dump(const Model& model, const std::filesystem::path& file, const InputFiles& files) {
  WithContext([] { return "--dump-passes"; }, [&] { files.Protect(file); });
  MakeFolder(file.parent_path());
  WriteSnapshot(model, file);
}

// It borrows its arguments.
RewriteOptions MakeRewriteOptions(const CheckRequest& request, const InputFiles& files, const Model& prepared) {
  const CommandObserver& observer = request.observer;
  RewriteOptions options = {.opset = request.opset,
                            .lowering = {.implicit_casts = request.implicit_casts,
                                         .allow_approximate = request.allow_approximate,
                                         .trace = observer.trace}};
  if (observer.progress) {
    options.lowering.progress = [&](size_t done, size_t total) { observer.progress("Rewriting", done, total); };
  }
  options.after_pass = [&, count = 0](const PassRecord& pass, const Graph& graph) mutable {
    if (observer.trace) observer.trace(ToString(pass));
    if (request.dump_passes.empty()) return;
    Dump({graph, pass.opset, prepared.other_opsets, prepared.ir_version, prepared.bounds, prepared.extras},
         std::filesystem::path(request.dump_passes) / Format("{:02}-{}.onnx", ++count, pass.name), files);
  };
  return options;
}

Rewritten RewriteOrAdvise(const Toolkit& toolkit, const Model& model, const Target& target,
                          const RewriteOptions& options) {
  try {
    return toolkit.Rewrite(model, target, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    const Strings dims = DimNames(model.graph);
    if (target.demands().static_shapes && !dims.empty()) {
      ThrowUnsupported("{}\n{} needs fixed shapes: give --dim {}=SIZE", error.what(), target.name(),
                       Join(dims, "=SIZE --dim "));
    }
    ThrowUnsupported("{}\n'opexpand check', on the same model and target, tells what to try", error.what());
  }
}

void Summarise(RewriteReport& report) {
  report.findings = GroupDecisions(report.rewritten.decisions);
  report.warnings = report.rewritten.warnings;
  for (const auto& [decision, nodes, advice] : report.findings) {
    if (decision.outcome != Decision::Outcome::kBlocked) continue;
    report.warnings.push_back(
        Format("{} stays illegal in {}: {}", decision.op, Count(std::ssize(nodes), "node"), decision.why_illegal));
  }
}

// A failure to write either file leaves both as they were.
void WriteFiles(const RewriteReport& report, const RewriteRequest& request) {
  std::optional<AtomicFile> json;
  if (!request.report.empty()) json.emplace(request.report).Write(ToJson(report) + "\n");
  if (!request.output.empty()) WriteModel(report.rewritten.model, request.output);
  if (json) json->Commit();
}

}  // namespace

CheckReport Toolkit::CheckModel(const Subject& model, const CheckRequest& request) const {
  const Target target = MakeTarget(*this, request);
  Assessment assessment = NamingFile(model.path, [&] {
    const PreparedModel prepared = Prepare(model.model, request.preparation, *this);
    return Assess(*this, prepared.model, target,
                  MakeRewriteOptions(request, FilesOf(*this, model, target, request), prepared.model));
  });
  Strings notes = target.NotesFor(assessment.rewritten.model.graph);
  return {model.path, target.name(), std::move(assessment), std::move(notes)};
}

RewriteReport Toolkit::RewriteModel(const Subject& model, const RewriteRequest& request) const {
  const auto announce = [&](std::string_view activity) {
    if (request.fit.observer.progress) request.fit.observer.progress(activity, 0, 0);
  };
  const Target target = MakeTarget(*this, request.fit);
  InputFiles files = FilesOf(*this, model, target, request.fit);
  if (request.verify) files.Add(*request.verify);
  CheckDestinations(files, request);
  const PreparedModel prepared =
      NamingFile(model.path, [&] { return Prepare(model.model, request.fit.preparation, *this); });
  RewriteOptions options = MakeRewriteOptions(request.fit, files, prepared.model);
  options.partial = request.partial;
  RewriteReport report = {
      .target = target.name(),
      .original_nodes = model.model.graph.node_count(),
      .original_opset = model.model.opset,
      .rewritten = NamingFile(model.path, [&] { return RewriteOrAdvise(*this, prepared.model, target, options); })};
  report.kept_wide = prepared.kept_wide;
  Summarise(report);
  if (request.lists_nodes || !request.report.empty()) {
    report.keep_in_float32 = NodesToKeepInFloat32(report.rewritten.model.graph, rules_);
  }
  if (request.verify) {
    announce("Verifying");
    const Model& result = report.rewritten.model;
    VerifyOptions comparison = MakeVerifyOptions(*request.verify, result);
    comparison.progress = request.fit.observer.progress;
    comparison.frozen_inputs = prepared.frozen_inputs;
    report.verification = Verify(prepared.cut_original ? Subject{*prepared.cut_original} : model, {result}, comparison);
  }
  announce("Writing");
  if (report.accepted()) WriteFiles(report, request);
  return report;
}

}  // namespace opexpand
