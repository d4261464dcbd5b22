// The commands that fit a model to a target: rewrite, and check, which only tells what a rewrite would do.
#include <algorithm>
#include <filesystem>
#include <utility>

#include "opexpand/decoders/folder.h"
#include "opexpand/formats/chain_folder.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/surgery/splitting.h"
#include "opexpand/toolkit/assessment.h"
#include "opexpand/toolkit/command_text.h"
#include "opexpand/toolkit/comparison.h"
#include "opexpand/toolkit/compiled_files.h"
#include "opexpand/toolkit/consultation.h"
#include "opexpand/toolkit/decoders.h"
#include "opexpand/toolkit/diagnosis.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/numbers.h"
#include "opexpand/toolkit/operating.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/quantising.h"
#include "opexpand/toolkit/wording.h"

namespace opexpand {
namespace {

Target MakeTarget(const Toolkit& toolkit, const std::string& name, const CheckRequest& request) {
  Target target = toolkit.FindTarget(name);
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
  files.Add(request.preparation.surgery.then, "the model to append");
  files.Add({.inputs = request.preparation.range_inputs, .values = request.preparation.range_values});
  return files;
}

std::string LearnPath(const CheckRequest& request) { return request.backend ? request.backend->learn : ""; }

void CheckDestinations(const InputFiles& files, const RewriteRequest& request) {
  if (request.split && (request.partial || !LearnPath(request.fit).empty())) {
    ThrowInvalid("--split can't go with --partial or --learn");
  }
  if (request.split && std::filesystem::exists(request.output) && !std::filesystem::is_directory(request.output)) {
    ThrowInvalid("with --split, -o names a folder, which {} is not", request.output);
  }
  files.ProtectAllButModel(request.output);
  WithContext([] { return "--report"; }, [&] { files.Protect(request.report); });
  if (request.verify) files.ProtectFromFailure(request.verify->save_failure);
  if (IsSameFile(request.report, request.output) || HasExtension(request.report, ".data")) {
    ThrowInvalid("--report {} would take the place of a model or its data", request.report);
  }
  if (IsSameFile(LearnPath(request.fit), request.output) || IsSameFile(LearnPath(request.fit), request.report)) {
    ThrowInvalid("--learn names the same file as -o or --report");
  }
}

void Dump(const Model& model, const std::filesystem::path& file, const InputFiles& files) {
  WithContext([] { return "--dump-passes"; }, [&] { files.Protect(file); });
  MakeFolder(file.parent_path());
  WriteSnapshot(model, file);
}

RewriteOptions PlainOptions(const CheckRequest& request) {
  return {.opset = request.opset,
          .lowering = {.implicit_casts = request.implicit_casts, .allow_approximate = request.allow_approximate},
          .simplify = request.simplify};
}

// What steps before the last rewrite have done.
void AddEarlier(const Rewritten& earlier, Rewritten& rewritten) {
  const auto prepend = [](const auto& from, auto& to) { to.insert(to.begin(), from.begin(), from.end()); };
  prepend(earlier.decisions, rewritten.decisions);
  prepend(earlier.warnings, rewritten.warnings);
  prepend(earlier.fusions, rewritten.fusions);
}

// It borrows its arguments.
RewriteOptions MakeRewriteOptions(const CheckRequest& request, const InputFiles& files, const Model& prepared) {
  const CommandObserver& observer = request.observer;
  RewriteOptions options = PlainOptions(request);
  options.lowering.trace = observer.trace;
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

void ProtectFromChain(const InputFiles& files, const Chain& chain, const RewriteRequest& request) {
  if (request.output.empty()) return;
  for (const std::string& file : FilesReplacedBy(chain, request.output)) {
    files.Protect(file);
    if (IsSameFile(file, request.report)) ThrowInvalid("--report {} would take the place of a part", request.report);
  }
}

// The parts are read back from files, so that the verdict is on what is written.
Model AsWritten(const Toolkit& toolkit, const Chain& chain, const TemporaryFolder& folder) {
  WriteChain(chain, "", folder.path());
  return toolkit.Load(folder.path());
}

// Returns the data files that the output has used before, and won't now.
Strings AddOutput(const RewriteReport& report, const std::filesystem::path& output, FileBatch& files) {
  if (const auto& graphs = report.graphs; !graphs.empty()) {
    return decoders::AddDecoder(graphs[0].report.rewritten.model, graphs[1].report.rewritten.model, report.manifest,
                                output, files);
  }
  if (report.chain) return AddChain(*report.chain, report.target, output, files);
  return UnusedDataFiles(output.parent_path(), {{output.filename(), AddModel(report.rewritten.model, output, files)}});
}

void WriteFiles(RewriteReport& report, const RewriteRequest& request, const std::string& learnt_target) {
  const size_t warnings = report.warnings.size();
  bool is_told = !request.before_replacing;
  FileBatch::Write([&](FileBatch& files) {
    report.warnings.resize(warnings);
    if (const Strings unused = request.output.empty() ? Strings() : AddOutput(report, request.output, files);
        !unused.empty()) {
      report.warnings.push_back(
          Format("{} does not use {}; delete what no other model needs", request.output, Join(unused)));
    }
    AddCompiled(report, request, files);
    if (!learnt_target.empty()) files.Add(LearnPath(request.fit), learnt_target);
    if (!request.report.empty()) files.Add(request.report, ToJson(report) + "\n");
    files.Sync();
    if (!std::exchange(is_told, true)) request.before_replacing(report);
  });
}

}  // namespace

CheckReport Toolkit::CheckModel(const Subject& model, const CheckRequest& request) const {
  std::optional<Consultation> consultation;
  if (request.backend) consultation.emplace(*this, request);
  Target target = MakeTarget(*this, consultation ? consultation->target_name() : request.target, request);
  InputFiles files = FilesOf(*this, model, target, request);
  if (consultation) consultation->Protect(files, target);
  if (AsksForCache(request)) {
    consultation.reset();
    return CheckDecoder(*this, model, request, target);
  }
  CheckReport report = {model.path, target.name()};
  NamingFile(model.path, [&] {
    const Lab lab = MakeLab(*this, request);
    const PreparedModel prepared = Prepare(model.model, request.preparation, target, PlainOptions(request), lab);
    const RewriteOptions options = MakeRewriteOptions(request, files, prepared.model);
    if (consultation) {
      Fitted fitted = consultation->Fit(model, prepared, target, options);
      if (!LearnPath(request).empty()) {
        WriteWholeFile(LearnPath(request), consultation->TargetFile(fitted.lessons, target));
      }
      target = std::move(fitted.target);
      report.backend = std::move(fitted.report);
    }
    report.assessment = Survey(*this, prepared.model, target, options);
    AddSurgeryWarnings(prepared, report.assessment.rewritten.warnings);
    if (SuggestCache(*this, model, prepared.model, request, target, report)) return;
    Diagnosis diagnosis = Diagnose(*this, model.model, request.preparation, target, options, report.assessment);
    report.causes = std::move(diagnosis.causes);
    AddEarlier({.fusions = prepared.fusions}, report.assessment.rewritten);
    if (report.assessment.blocked_nodes == 0)
      report.arithmetic = ArithmeticOf(prepared, report.assessment.rewritten.model, nullptr, target, lab);
    if (diagnosis.cure && !consultation) report.command = CommandText(*this, model.path, request, *diagnosis.cure);
    if (diagnosis.cure) report.guesses = GuessesText(request.preparation, *diagnosis.cure);
  });
  report.notes = target.NotesFor(report.assessment.rewritten.model.graph);
  return report;
}

RewriteReport Toolkit::RewriteModel(const Subject& model, const RewriteRequest& request) const {
  const auto announce = [&](std::string_view activity) {
    if (request.fit.observer.progress) request.fit.observer.progress(activity, 0, 0);
  };
  std::optional<Consultation> consultation;
  if (request.fit.backend) consultation.emplace(*this, request.fit);
  const Target target = MakeTarget(*this, consultation ? consultation->target_name() : request.fit.target, request.fit);
  InputFiles files = FilesOf(*this, model, target, request.fit);
  if (request.verify) files.Add(*request.verify);
  if (consultation) consultation->Protect(files, target);
  CheckDestinations(files, request);
  if (AsksForCache(request.fit)) {
    consultation.reset();
    RewriteReport report = RewriteDecoder(*this, model, request, target, files);
    if (report.accepted()) WriteFiles(report, request, "");
    return report;
  }
  const Lab lab = MakeLab(*this, request.fit);
  std::optional<QuantizedPreparation> quantized;
  const PreparedModel prepared = NamingFile(model.path, [&] {
    if (!request.quantize) return Prepare(model.model, request.fit.preparation, target, PlainOptions(request.fit), lab);
    return std::move(
        quantized.emplace(PrepareQuantized(model.model, request, target, PlainOptions(request.fit), *this)).prepared);
  });
  if (quantized && consultation) consultation->AskOn(quantized->samples);
  // Samples that nothing needs must still be samples.
  if (lab.for_each_given && !quantized && !prepared.conversion && !prepared.outlook)
    lab.for_each_given(prepared.model.graph, [](const Sample&) {});
  ProtectAppended(prepared, {request.output, request.report}, *this);
  RewriteOptions options = MakeRewriteOptions(request.fit, files, prepared.model);
  options.simplify &= !quantized;
  options.partial = request.partial;
  RewriteReport report = {.target = target.name(),
                          .original_nodes = model.model.graph.node_count(),
                          .original_opset = model.model.opset,
                          .partial = request.partial};
  std::string learnt_target;
  NamingFile(model.path, [&] {
    if (request.split) {
      const Labels for_cpu = prepared.outlook ? prepared.outlook->hopeless : Labels();
      Split split = consultation
                        ? consultation->FitParts(prepared.model, target, options, for_cpu, report.part_backends)
                        : SplitModel(prepared.model, target, context(), options, for_cpu);
      ProtectFromChain(files, split.chain, request);
      report.chain = std::move(split.chain);
      report.rewritten = std::move(split.joined);

      return;
    }
    if (!consultation) {
      report.rewritten = RewriteOrAdvise(*this, prepared.model, target, options);
      return;
    }
    Fitted fitted = consultation->Fit(model, prepared, target, options);
    // The drafts are not observed, so the last is made once more.
    const bool is_observed = request.fit.observer.trace || !request.fit.dump_passes.empty();
    options.partial = true;
    report.rewritten = is_observed ? Rewrite(prepared.model, fitted.target, options) : std::move(fitted.rewritten);
    report.backend = std::move(fitted.report);
    if (!LearnPath(request.fit).empty()) learnt_target = consultation->TargetFile(fitted.lessons, target);
  });
  ProtectFromCompiled(files, report, request);
  report.kept_wide = prepared.kept_wide;
  if (quantized) {
    report.quantization = std::move(quantized->report);
    AddEarlier(quantized->lowering, report.rewritten);
  }
  AddEarlier({.fusions = prepared.fusions}, report.rewritten);
  Summarise(report);
  AddSurgeryWarnings(prepared, report.warnings);
  NamingFile(model.path, [&] {
    report.arithmetic =
        ArithmeticOf(prepared, report.rewritten.model, report.chain ? &*report.chain : nullptr, target, lab);
    ActOnArithmetic(report, request);
  });
  if (request.lists_nodes || !request.report.empty()) {
    report.keep_in_float32 = NodesToKeepInFloat32(report.rewritten.model.graph, rules_);
  }
  if (request.verify && report.accepted()) {
    announce("Verifying");
    std::optional<TemporaryFolder> folder;
    const std::optional<Model> joined =
        report.chain ? std::optional(AsWritten(*this, *report.chain, folder.emplace())) : std::nullopt;
    const Model& result = joined ? *joined : report.rewritten.model;
    VerifyOptions comparison =
        MakeVerifyOptions(quantized ? WithSamples(*request.verify, quantized->samples) : *request.verify, result);
    comparison.progress = request.fit.observer.progress;
    comparison.frozen_inputs = prepared.frozen_inputs;
    report.verification = Verify(prepared.cut_original ? Subject{*prepared.cut_original} : model, {result}, comparison);
    if (report.arithmetic) AddToVerdict(*report.arithmetic, *report.verification);
    VerifySurgery(prepared, model.path, comparison, *this, *report.verification);
  }
  announce("Writing");
  if (report.accepted()) WriteFiles(report, request, learnt_target);
  return report;
}

}  // namespace opexpand
