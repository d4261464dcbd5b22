#include "opexpand/arithmetic/backend_arithmetic.h"

#include <algorithm>

#include "opexpand/analysis/sources.h"
#include "opexpand/arithmetic/trial.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/infer/expander_infer.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/scaling.h"
#include "opexpand/passes/quantized_units.h"
#include "opexpand/precision/plan.h"
#include "opexpand/precision/roundings.h"
#include "opexpand/surgery/cutting.h"

namespace opexpand::inline internal {

namespace {

constexpr DType kHalf = DType::kFloat16;

bool IsInexactIndex(const Evidence& evidence, ValueId id) {
  const Abstract& type = evidence.graph.value(id).abstract;
  return IsFloat(type.dtype) && !type.constant &&
         static_cast<double>(evidence.roles[id].rows) > LargestWhole(kHalf) + 1 &&
         evidence.intervals[id].largest() > LargestWhole(kHalf);
}

}  // namespace

ArithmeticOutlook OutlookOf(const Remedied& remedied, const Context& context) {
  const Graph& graph = remedied.model.graph;
  const SampleRuns& runs = remedied.runs;
  ArithmeticOutlook outlook = {{.dtype = kHalf,
                                .remedies = remedied.remedies,
                                .are_given = runs.seen.are_given,
                                .assumption = AssumptionText(graph, runs)},
                               runs.samples};
  const Evidence evidence(graph, UnfoldingBy(context), runs.seen);
  const GraphFacts<Sources> sources = TraceSources(graph);
  std::vector<bool> leads_to_index(graph.value_count());
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const ValueIds results = Present(node.outputs);
    const auto overflows = [&](ValueId value) {
      return IsFloat(graph.value(value).abstract.dtype) && runs.seen.LargestOf(value) > LargestValue(kHalf) &&
             evidence.fills[value].size == 0;
    };
    bool is_index = std::ranges::any_of(results, [&](ValueId value) { return leads_to_index[value]; });
    if (node.op.Is(OpTrait::kCasts) && IsInteger(graph.value(results[0]).abstract.dtype) &&
        IsInexactIndex(evidence, node.inputs[0]) && (sources[results[0]] & kFromContents) != 0) {
      is_index = true;
      outlook.report.faults.push_back(Format(
          "{} makes '{}' an index into {} rows, but float16 holds whole numbers only up to {}", graph.Describe(node),
          graph.value(node.inputs[0]).name, evidence.roles[node.inputs[0]].rows, LargestWhole(kHalf)));
    }
    for (const ValueId operand : is_index ? node.Operands() : ValueIds()) {
      if (IsFloat(graph.value(operand).abstract.dtype) && evidence.roles[operand].needs_digits())
        leads_to_index[operand] = true;
    }
    if ((is_index && !IsHeavy(graph.CallOf(node))) || std::ranges::any_of(results, overflows) ||
        std::ranges::any_of(node.Operands(), overflows)) {
      outlook.hopeless.insert(graph.Label(node));
    }
  }
  return outlook;
}

ArithmeticReport CheckArithmetic(const Model& rewritten, const Target& target, const ArithmeticOutlook& outlook,
                                 const Labels& on_cpu, const Lab& lab) {
  ArithmeticReport report = outlook.report;
  if (!on_cpu.empty()) report.faults.clear();
  report.is_refused = !report.faults.empty();
  if (outlook.samples.empty()) return report;

  Model exact = rewritten;
  InferGraph(exact.graph, lab.context.infer);
  NameValuesApart(exact.graph);
  std::vector<Watched> watched;
  {
    Watcher watcher(exact.graph, exact, lab, /*runs_often=*/outlook.samples.size() > 2);
    for (const Sample& sample : outlook.samples) watched.push_back(watcher.Watch(sample.inputs));
  }
  const auto is_wide = [&](const Node& node) {
    const auto is_from = [&](const std::string& rule) { return node.origin->rule.find(rule) != std::string::npos; };
    return on_cpu.contains(node.name.empty() && node.outputs[0] != kNoValue &&
                                   node.outputs[0] < exact.graph.value_count()
                               ? exact.graph.Label(node)
                               : node.name) ||
           (node.origin && std::ranges::any_of(target.fused_rules(), is_from));
  };
  Model rounded = exact;
  rounded.graph = WithRoundings(exact.graph, is_wide, lab.context);
  TrialResult trial = RunTrial(exact.graph, outlook.samples, watched, rounded, lab.min_snr_db, lab);
  // Codes that are a step off say nothing of the floats between them.
  if (IsQuantized(exact.graph)) {
    std::erase_if(trial.mishaps, [](const Mishap& mishap) { return mishap.kind != Mishap::Kind::kOverflow; });
    trial.snr_db.reset();
  }
  JudgeTrial(trial, report.are_given, lab.min_snr_db, report);
  return report;
}

}  // namespace opexpand::inline internal
