#include "opexpand/toolkit/numbers.h"

#include <algorithm>

#include "opexpand/arithmetic/trial.h"
#include "opexpand/precision/conversion.h"
#include "opexpand/surgery/cutting.h"
#include "opexpand/toolkit/comparison.h"

namespace opexpand::inline internal {

namespace {

Strings FaultsOf(const ArithmeticReport& report) {
  Strings faults;
  for (const std::string& fault : report.faults) faults.push_back(Format("in {}, {}", report.dtype, fault));
  return faults;
}

std::optional<DType> HalfTypeOf(const Graph& graph) {
  for (const GraphValue& value : graph.values()) {
    if (value.producer == kNoNode && IsHalf(value.abstract.dtype)) return value.abstract.dtype;
  }
  return std::nullopt;
}

}  // namespace

Lab DryLab(const Toolkit& toolkit) {
  return {.context = toolkit.context(), .kernels = toolkit.kernels(), .runs_models = false};
}

Lab MakeLab(const Toolkit& toolkit, const CheckRequest& request) {
  Lab lab = {.context = toolkit.context(),
             .kernels = toolkit.kernels(),
             .min_snr_db = request.min_snr_db.value_or(kDefaultMinSnrDb),
             .progress = request.observer.progress,
             .trace = request.observer.trace};
  lab.host = [&given = request.backend_samples, host = std::make_shared<std::unique_ptr<OrtHost>>()]() -> OrtHost& {
    if (!*host) *host = std::make_unique<OrtHost>(given.ort, given.ort_ops);
    return **host;
  };
  const ModelPreparation& given = request.preparation;
  if (given.range_samples.empty() && given.range_inputs.empty() && given.range_values.empty() && !given.next_sample)
    return lab;
  lab.has_many_given = !given.range_inputs.empty() || given.next_sample || given.range_samples.size() > 2;
  lab.for_each_given = [&given](const Graph& graph, const SampleVisitor& visit) {
    std::ranges::for_each(given.range_samples, visit);
    while (std::optional<Sample> sample = given.next_sample ? given.next_sample() : std::nullopt)
      visit(*std::move(sample));
    if (!given.range_inputs.empty()) ForEachSample(graph, given.range_inputs, visit);
    if (!given.range_values.empty()) visit(SampleOf(given.range_values));
  };
  return lab;
}

std::optional<ArithmeticReport> ArithmeticOf(const PreparedModel& prepared, const Model& result, const Chain* chain,
                                             const Target& target, const Lab& lab) {
  if (!prepared.outlook || (prepared.conversion && prepared.conversion->is_refused)) return prepared.conversion;
  Labels on_cpu;
  for (size_t index = 0; chain != nullptr && index < chain->parts.size(); ++index) {
    if (chain->parts[index].on_target) continue;
    const Graph& part = chain->parts[index].model.graph;
    for (const Node& node : part.nodes()) on_cpu.insert(part.Label(node));
  }
  ArithmeticReport report = CheckArithmetic(result, target, *prepared.outlook, on_cpu, lab);
  if (const auto& first = prepared.conversion) {
    report.remedies.insert(report.remedies.begin(), first->remedies.begin(), first->remedies.end());
    report.faults.insert(report.faults.begin(), first->faults.begin(), first->faults.end());
    if (first->snr_db) report.snr_db = std::min(*first->snr_db, report.snr_db.value_or(*first->snr_db));
  }
  return report;
}

void ActOnArithmetic(RewriteReport& report, const RewriteRequest& request) {
  // A backend has the last word on its own arithmetic.
  if (!report.arithmetic ||
      (report.backend && report.backend->outcome == BackendReport::Outcome::kRight && !report.arithmetic->is_refused))
    return;
  const Strings faults = FaultsOf(*report.arithmetic);
  const bool is_judged_later = report.backend || !report.part_backends.empty() || request.verify;
  if (report.arithmetic->is_refused && !request.partial && !is_judged_later) {
    ThrowUnsupported("{}\n{}{}", Join(faults, "\n"),
                     request.fit.preparation.conversions.empty() && !request.split
                         ? "--split leaves such nodes to the CPU, and "
                         : "",
                     report.arithmetic->are_given ? "--partial writes the result all the same"
                                                  : "--inputs gives real samples in the place of seeded ones");
  }
  if (!request.verify || !report.accepted())
    report.warnings.insert(report.warnings.end(), faults.begin(), faults.end());
}

void AddToVerdict(const ArithmeticReport& report, Verification& verification) {
  for (const std::string& fault : report.faults) {
    (report.is_refused ? verification.faults : verification.gaps).push_back(Format("In {}, {}.", report.dtype, fault));
  }
}

std::optional<ArithmeticReport> ArithmeticOf(const Model& original, const Model& other, const VerifyRequest& request,
                                             const Toolkit& toolkit) {
  const std::optional<Target> target =
      request.target.empty() ? std::nullopt : std::optional(toolkit.FindTarget(request.target));
  const bool is_rounded = target && target->computes_in() == DType::kFloat16;
  const std::optional<DType> half = HalfTypeOf(original.graph) ? std::nullopt : HalfTypeOf(other.graph);
  if (!is_rounded && !half) return std::nullopt;

  const ComparisonRequest& given = request.comparison;
  const CheckRequest wishes = {
      .preparation = {.range_inputs = given.inputs, .range_values = given.values, .range_samples = given.samples},
      .observer = request.observer,
      .backend_samples = given};
  const Lab lab = MakeLab(toolkit, wishes);
  Remedied exact = {is_rounded ? other : original};
  Model narrow = other;
  // The verifier tells what is wrong with a model or a sample.
  const Attempt attempt = Try([&] {
    InferReachable(exact.model.graph, lab.context);
    InferReachable(narrow.graph, lab.context);
    NameValuesApart(exact.model.graph);
    exact.runs = Observe(exact.model, lab);
    return Feeds();
  });
  if (attempt.refusal) return std::nullopt;
  if (is_rounded) return CheckArithmetic(other, *target, OutlookOf(exact, lab.context), {}, lab);

  TrialResult trial = RunTrial(exact.model.graph, exact.runs.samples, exact.runs.watched, narrow, lab.min_snr_db, lab);
  // The verifier has its own yardstick for the errors that pile up.
  std::erase_if(trial.mishaps, [](const Mishap& mishap) { return mishap.kind < Mishap::Kind::kLostDigits; });
  ArithmeticReport report = {.dtype = half.value_or(DType::kFloat16)};
  JudgeTrial(trial, exact.runs.seen.are_given, lab.min_snr_db, report);
  return report;
}

}  // namespace opexpand::inline internal
