#include "opexpand/verify/verify.h"

#include "opexpand/formats/model_file.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/measure/seen_sizes.h"
#include "opexpand/verify/blame.h"
#include "opexpand/verify/executor_check.h"
#include "opexpand/verify/interface_check.h"
#include "opexpand/verify/parting.h"
#include "opexpand/verify/wishes.h"

namespace opexpand {
namespace {

// A Cast to a 16-bit float and back is no conversion, but a loss.
bool IsConvertedToHalves(const SourceModel& model) {
  const auto is_half = [](const onnx::ValueInfoProto& value) {
    return IsHalf(DTypeFromNumber(value.type().tensor_type().elem_type()));
  };
  bool found =
      std::ranges::any_of(model.graph().input(), is_half) || std::ranges::any_of(model.graph().output(), is_half);
  ForEachProto(model.graph(), [&](const onnx::NodeProto& node) {
    for (const std::string& input : node.input()) {
      found |= !model.facts()[input].from_data && IsHalf(model.facts()[input].type.dtype);
    }
  });
  return found;
}

// A subject that has a file.
class OnDisk {
 public:
  OnDisk(const Subject& subject, const OpRegistry& ops) : given_(subject), ops_(ops) {
    if (!subject.path.empty()) return;
    given_.path = folder_.emplace().File("model.onnx");
    WriteModel(subject.model, given_.path);
  }

  const std::string& path() const { return given_.path; }
  const Model& model() const { return given_.model; }
  // With the names that the file has.
  Model AsWritten() const { return folder_ ? ReadModelInPlace(given_.path, ops_) : given_.model; }

 private:
  Subject given_;
  const OpRegistry& ops_;
  std::optional<TemporaryFolder> folder_;
};

class Verifier {
 public:
  Verifier(const OnDisk& original, const OnDisk& rewritten, const Context& context, const KernelRegistry& kernels,
           const VerifyOptions& options)
      : original_(original),
        rewritten_(rewritten),
        context_(context),
        kernels_(kernels),
        options_(options),
        original_facts_(WithShapesOf(original.AsWritten().graph, rewritten.model().graph), options.frozen_inputs,
                        context),
        rewritten_facts_(rewritten.AsWritten().graph, {}, context),
        host_(options.ort_library, options.ort_op_libraries),
        terms_{.host = host_, .rtol = options.rtol, .atol = options.atol},
        models_(MakePair()),
        cutter_(WithTakenBranches(models_.original()), WithTakenBranches(models_.rewritten())),
        pieces_(terms_, [this](size_t done, size_t total) { Announce("Verifying pieces", done, total); }) {}

  // `source` is what seeded samples are made for.
  Verification Run(const Model& source) && {
    for (const Sample& sample : options_.samples) CheckGiven(sample);
    const auto has_run = [](const SampleCheck& check) { return !check.runs.empty(); };
    if (!options_.samples.empty() && std::ranges::none_of(result_.samples, has_run)) {
      result_.gaps.emplace_back("None of the given samples could be run.");
    }
    if (trusts_original_) CheckSeeded(source);
    if (!HasFailed()) ListGaps();
    if (!HasFailed()) ListUnvariedDims(source);
    for (const UnseenPiece& piece : unseen_) result_.unseen.push_back(Format("{}: {}", piece.value, piece.why));
    models_.Unload();
    Announce("Verifying on the executor");
    // Where only the executor can judge, it also judges the writer.
    const auto lacks_judge = [&](const ExecutorTask& task) {
      return result_.samples[task.index].runs[0].verdict == Verdict::kNotVerified;
    };
    // A second opinion is not worth a second copy of large weights.
    if (!terms_.has_halves && models_.is_heavy()) std::erase_if(tasks_, std::not_fn(lacks_judge));
    CheckOnExecutor(original_.model(),
                    std::ranges::any_of(tasks_, lacks_judge) ? rewritten_.AsWritten() : rewritten_.model(), tasks_,
                    context_, kernels_, options_, result_);
    return std::move(result_);
  }

 private:
  ModelPair MakePair() {
    auto [first, second] = ReadPinned(original_.path(), rewritten_.path(), options_.frozen_inputs, context_.ops);
    const SourceModel rewritten(std::move(second), rewritten_facts_);
    terms_.has_halves = IsConvertedToHalves(rewritten);
    return {terms_, SourceModel(std::move(first), original_facts_), rewritten};
  }

  void Announce(std::string_view activity, size_t done = 0, size_t total = 0) const {
    if (options_.progress) options_.progress(activity, done, total);
  }
  bool HasFailed() const { return result_.verdict() == Verdict::kFailed; }
  std::string ReferenceName() const { return "the original on ONNX Runtime " + host_.version(); }

  void CheckGiven(Sample sample) {
    sample.inputs.insert(options_.frozen_inputs.begin(), options_.frozen_inputs.end());
    Attempt reference = models_.RunOriginal(sample.inputs);
    if (sample.expected.empty()) return Check({sample, std::move(reference)});
    const auto against_given = [&](const Attempt& result) {
      return CheckByMagnitude("ONNX Runtime", result, sample.expected, original_.model().graph,
                              rewritten_.model().graph, options_);
    };
    tasks_.push_back({result_.samples.size(), sample.inputs, sample.expected});
    sizes_.Add(sample.inputs);
    result_.samples.push_back({.label = sample.label,
                               .reference = "the given outputs",
                               .runs = {against_given(models_.RunRewritten(sample.inputs))}});
    for (const auto& [name, tensor] : sample.expected) {
      if (SaysSomething(tensor)) shown_outputs_.insert(name);
    }
    if (against_given(reference).verdict == Verdict::kPassed) {
      if (!result_.divergence) CheckPieces(sample, !HasFailed(), false);
    } else if (std::exchange(trusts_original_, false)) {
      result_.notes.emplace_back(
          "ONNX Runtime does not get the given outputs from the original, so nothing else was compared with it.");
    }
  }

  void CheckSeeded(const Model& source) {
    SampleSource samples(source, original_facts_, context_.infer, options_.sizes, options_.frozen_inputs,
                         [this](const Feeds& inputs) { return models_.RunOriginal(inputs); });
    std::optional<SoughtSample> refused;
    for (const Wish& wish : WishesFor(source.graph, models_, samples)) {
      // Once a sample has been excused, others are as likely to be, and that takes several runs each.
      if (HasFailed() || (has_excused_ && models_.is_costly())) break;
      Announce(Format("Verifying sample {}", result_.samples.size() + 1));
      std::optional<SoughtSample> sought = samples.Seek(wish);
      if (!sought) continue;
      if (!sought->reference.refusal) {
        Check(*sought);
      } else if (!refused) {
        refused = std::move(sought);
      }
    }
    if (refused && result_.samples.empty()) Check(*refused);
  }

  void Check(const SoughtSample& sought) {
    const auto& [sample, reference, extreme] = sought;
    SampleCheck& check = result_.samples.emplace_back(sample.label, ReferenceName());
    if (reference.refusal) {
      check.refusal = reference.refusal->what();
      if (reference.crashed || !options_.samples.empty()) {
        check.refusal += CauseOfCrash(original_.model(), sample.inputs, context_, kernels_);
      }
      return;
    }
    for (const std::string& output : models_.original().outputs()) {
      if (!reference.outputs.contains(output)) check.refusal = Format("output '{}' is not a tensor of numbers", output);
    }
    if (!check.refusal.empty()) return;
    sizes_.Add(sample.inputs);
    const Attempt attempt = models_.RunRewritten(sample.inputs);
    RunCheck& run =
        check.runs.emplace_back(attempt.refusal ? CheckByMagnitude("ONNX Runtime", attempt, {}, {}, {}, options_)
                                                : Judge(sought, attempt.outputs));
    if (tasks_.empty() || (terms_.has_halves && !models_.is_costly()) || run.verdict == Verdict::kNotVerified) {
      tasks_.push_back({result_.samples.size() - 1, sample.inputs, reference.outputs, extreme});
    }
    for (const auto& [name, tensor] : reference.outputs) {
      if (SaysSomething(tensor) && (!extreme || run.verdict != Verdict::kNotVerified)) shown_outputs_.insert(name);
    }
    if (result_.divergence) return;
    if (run.verdict == Verdict::kFailed) {
      Explain(sought, attempt.outputs, run);
    } else if (!extreme || piece_rounds_ == 0) {
      CheckPieces(sample, true, false);
    }
  }

  RunCheck Judge(const SoughtSample& sought, const Feeds& actual) {
    RunCheck run = {.runner = "ONNX Runtime", .verdict = Verdict::kPassed};
    for (const ElementCheck& check :
         models_.Judge(sought.sample.inputs, sought.reference.outputs, actual, sought.extreme, /*end_to_end=*/true)) {
      run.outputs.push_back(check.Result());
      if (!check.matches()) run.verdict = Verdict::kFailed;
    }
    return run;
  }

  // Later samples may reach the pieces that the first could not.
  void CheckPieces(const Sample& sample, bool outputs_agree, bool afresh) {
    constexpr int kMostRounds = 3;
    if (!afresh && piece_rounds_ > 0 && (unseen_.empty() || piece_rounds_ >= kMostRounds)) return;
    ++piece_rounds_;
    models_.Unload();
    PieceFindings findings = pieces_.Check(models_, cutter_, sample, outputs_agree, afresh);
    if (!findings.difference) {
      if (!afresh || piece_rounds_ == 1) {
        std::tie(result_.coverage, unseen_) = std::pair(findings.coverage, std::move(findings.unseen));
      }
    } else if (findings.difference->is_random) {
      AddRandomGap(findings.difference->value);
    } else {
      Fail(*findings.difference);
    }
  }

  void AddRandomGap(const std::string& value) {
    const std::string gap = Format("The two models draw '{}' from other random numbers.", value);
    if (std::ranges::count(result_.gaps, gap) == 0) result_.gaps.push_back(gap);
  }

  void Fail(const Difference& difference) {
    result_.divergence = Blame(original_.model().graph, rewritten_.model().graph, difference.value, difference.mismatch,
                               difference.inputs_label);
    if (options_.save_failure.empty()) return;
    try {
      SaveDifference(difference, options_.save_failure);
      result_.saved_failure = options_.save_failure;
    } catch (const Error& error) {
      result_.notes.push_back(Format("The failure could not be saved: {}.", error.what()));
    }
  }

  // A difference is excused only if every piece agrees, and the models first part where a value jumps.
  void Explain(const SoughtSample& sought, const Feeds& actual, RunCheck& run) {
    const Sample& sample = sought.sample;
    CheckPieces(sample, false, true);
    if (!result_.divergence && run.refusal.empty() && result_.coverage.pieces > 0 &&
        result_.coverage.identical == result_.coverage.pieces) {
      result_.notes.push_back(
          Format("On {}, ONNX Runtime gives other results each time, but the two models are identical.", sample.label));
      run.verdict = Verdict::kPassed;
      return;
    }
    std::set<std::string> explained;
    for (const OutputCheck& output : run.outputs) {
      if (result_.divergence || output.comparison.matches()) continue;
      // What follows one parting needs no other search.
      const auto is_explained = [&](const std::string& value) { return explained.contains(value); };
      if (!explained.empty() &&
          std::ranges::any_of(cutter_.original().ConeOf({output.name}, is_explained).frontier, is_explained)) {
        continue;
      }
      const Parting parting = FindParting(terms_, models_, cutter_, sample.inputs, output.name);
      explained.insert(parting.value);
      const std::string mismatch = parting.mismatch.empty() ? output.comparison.mismatch : parting.mismatch;
      if (parting.is_random) {
        AddRandomGap(parting.value);
      } else if (parting.is_jump && !options_.atol && !HasUnseenPieceBefore(output.name, /*on_sample=*/true)) {
        result_.notes.push_back(
            Format("On {}, '{}' differs because a rounding tips {}, whose input agrees.", sample.label, output.name,
                   Blame(original_.model().graph, rewritten_.model().graph, parting.value, "", "").node));
      } else if (parting.is_gradual && IsAsSensitive(sought, actual) &&
                 !HasUnseenPieceBefore(output.name, /*on_sample=*/true)) {
        result_.notes.push_back(
            Format("On {}, '{}' is far off (cosine {:.3f}), because roundings pile up. Every piece agrees.",
                   sample.label, output.name, output.comparison.cosine));
      } else {
        Fail({parting.value, mismatch, sample.label, models_.original(), models_.rewritten(), sample.inputs});
      }
    }
    if (!run.refusal.empty() && !result_.divergence) {
      Fail({models_.original().outputs().at(0), run.refusal, sample.label, models_.original(), models_.rewritten(),
            sample.inputs});
    }
    run.divergence = result_.divergence;
    if (result_.divergence) return;
    run.verdict = Verdict::kPassed;
    has_excused_ = true;
  }

  // Whether a conversion is within the original's own yardstick, however far that reaches. A random model has none.
  bool IsAsSensitive(const SoughtSample& sought, const Feeds& actual) {
    if (!models_.narrowed()) return false;
    return models_.is_random() ||
           std::ranges::all_of(models_.Judge(sought.sample.inputs, sought.reference.outputs, actual, sought.extreme),
                               &ElementCheck::matches);
  }

  bool HasUnseenPieceBefore(const std::string& output, bool on_sample = false) const {
    if (piece_rounds_ == 0) return true;
    const std::vector<int> cone = cutter_.original().ConeOf({output}).nodes;
    return std::ranges::any_of(unseen_, [&](const UnseenPiece& piece) {
      return !(on_sample && piece.agrees_on_sample) &&
             std::ranges::count(cone, cutter_.original().ProducerOf(piece.value)) > 0;
    });
  }

  void ListGaps() {
    if (tasks_.empty()) return;
    for (const std::string& output : models_.original().outputs()) {
      if (shown_outputs_.contains(output)) continue;
      if (!trusts_original_) {
        result_.gaps.push_back(
            Format("Output '{}' is missing from the given outputs, or is empty or all NaN.", output));
      } else if (HasUnseenPieceBefore(output)) {
        result_.gaps.push_back(
            Format("Output '{}' was empty or all NaN on every sample, and no piece makes up for that.", output));
      }
    }
    for (const UnseenPiece& piece : unseen_) {
      if (piece.in_branch) {
        result_.gaps.push_back(
            Format("The piece that gives '{}', in a branch, could not be compared: {}", piece.value, piece.why));
      }
    }
  }

  // A range that the user has stated is a claim, which one size does not bear out.
  void ListUnvariedDims(const Model& source) {
    for (const auto& [dim, size] : sizes_.UnvariedDims(source.graph)) {
      if (options_.sizes.contains(dim)) continue;
      const auto bounds = source.bounds.find(dim);
      if (bounds != source.bounds.end() && bounds->second.min == bounds->second.max) continue;
      (bounds != source.bounds.end() ? result_.gaps : result_.notes)
          .push_back(Format("Dim '{}' is dynamic, but {} only at size {}.", dim,
                            trusts_original_ ? "the original ran" : "the given samples have it", size));
    }
  }

  const OnDisk& original_;
  const OnDisk& rewritten_;
  const Context& context_;
  const KernelRegistry& kernels_;
  const VerifyOptions& options_;
  const ValueFacts original_facts_;
  const ValueFacts rewritten_facts_;
  OrtHost host_;
  Terms terms_;
  ModelPair models_;
  Cutter cutter_;
  PieceChecker pieces_;
  Verification result_;
  std::vector<ExecutorTask> tasks_;
  std::set<std::string> shown_outputs_;
  SeenSizes sizes_;
  std::vector<UnseenPiece> unseen_;
  int piece_rounds_ = 0;
  bool trusts_original_ = true;
  bool has_excused_ = false;
};

template <class Checks, class VerdictOf>
Verdict Combined(const Checks& checks, VerdictOf verdict_of) {
  for (const Verdict verdict : {Verdict::kFailed, Verdict::kPassed}) {
    if (std::ranges::find(checks, verdict, verdict_of) != checks.end()) return verdict;
  }
  return Verdict::kNotVerified;
}

}  // namespace

Verdict SampleCheck::verdict() const { return Combined(runs, &RunCheck::verdict); }

Verdict Verification::verdict() const {
  const Verdict of_samples = Combined(samples, &SampleCheck::verdict);
  if (divergence || !faults.empty() || of_samples == Verdict::kFailed) return Verdict::kFailed;
  return gaps.empty() ? of_samples : Verdict::kNotVerified;
}

Verification Verify(const Subject& original, const Subject& rewritten, const Context& context,
                    const KernelRegistry& kernels, const VerifyOptions& options) {
  Strings faults = CheckCorrespondence(original.model.graph, rewritten.model.graph, options.frozen_inputs);
  // A rewrite may hide which input indexes which table, so the original's nodes say what is valid.
  const Model source = WithInputsOf(original.model, rewritten.model);
  if (!faults.empty()) return {.faults = std::move(faults)};
  const OnDisk original_file(original, context.ops);
  const OnDisk rewritten_file(rewritten, context.ops);
  return Verifier(original_file, rewritten_file, context, kernels, options).Run(source);
}

}  // namespace opexpand
