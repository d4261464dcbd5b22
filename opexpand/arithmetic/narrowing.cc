#include "opexpand/arithmetic/narrowing.h"

#include <algorithm>

#include "opexpand/arithmetic/trial.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/precision/conversion.h"
#include "opexpand/precision/hazards.h"
#include "opexpand/surgery/cutting.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal {

namespace {

// Returns whether that asks for anything new.
bool KeepDigitsAround(const Mishap& mishap, const Graph& graph, std::map<ValueId, Role>& delicate) {
  if (mishap.kind < Mishap::Kind::kLostDigits) return false;
  ValueIds values = mishap.node == kNoNode ? ValueIds() : graph.node(mishap.node).Operands();
  values.push_back(mishap.value);
  const size_t before = delicate.size();
  for (const ValueId id : values) delicate.try_emplace(id, Role::Kind::kDelicate);
  return delicate.size() > before;
}

}  // namespace

NarrowedModel ConvertModel(const Model& model, const TypeMap& types, const Target& target,
                           const RewriteOptions& options, const Lab& lab) {
  // Float16 gives 50 dB and more where nothing is amiss.
  constexpr double kWorthMendingDb = 30;
  constexpr int kMostRounds = 4;
  CheckConversions(types);
  const Context& context = lab.context;
  const auto narrowing = std::ranges::find_if(types, [&](const auto& entry) { return Narrows(entry.first, types); });
  Remedied source = {model};
  if (Mapped(DType::kFloat32, types) == DType::kFloat16) {
    source = RemedyForFloat16(model, target, options, lab);
  } else {
    InferReachable(source.model.graph, context);
    NameValuesApart(source.model.graph);
    if (narrowing != types.end()) source.runs = Observe(source.model, lab);
  }

  const Graph& graph = source.model.graph;
  const SampleRuns& runs = source.runs;
  Evidence evidence(graph, UnfoldingBy(context), runs.seen);
  NarrowedModel result = {source.model, {}, std::move(source.fusions)};
  std::map<ValueId, Role> delicate;
  for (int round = 1;; ++round) {
    lab.Announce("Converting");
    ConvertedGraph converted = ConvertSafely(evidence, types, context);
    result.model.graph = std::move(converted.graph);
    result.kept = std::move(converted.kept);
    if (narrowing == types.end()) return result;

    const TrialResult trial =
        RunTrial(graph, runs.samples, runs.watched, result.model, std::max(kWorthMendingDb, lab.min_snr_db), lab);
    bool has_news = false;
    for (const Mishap& mishap : trial.mishaps) has_news |= KeepDigitsAround(mishap, graph, delicate);
    if (has_news && round < kMostRounds) {
      evidence.roles = TraceRoles(graph, evidence.unfolding, delicate);
      continue;
    }
    ArithmeticReport report = {
        .dtype = narrowing->second, .remedies = std::move(source.remedies), .assumption = AssumptionText(graph, runs)};
    JudgeTrial(trial, runs.seen.are_given, lab.min_snr_db, report);
    result.report = std::move(report);
    return result;
  }
}

}  // namespace opexpand::inline internal
