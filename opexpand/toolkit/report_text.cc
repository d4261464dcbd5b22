// Words the reports for people.
#include <algorithm>
#include <map>

#include "opexpand/formats/chain_folder.h"
#include "opexpand/toolkit/reports.h"
#include "opexpand/toolkit/wording.h"

namespace opexpand {
namespace {

void AddCauses(const CheckReport& report, Strings& lines) {
  for (const Cause& cause : report.causes) {
    lines.push_back("\n" + cause.what);
    lines.push_back(Format("  This blocks {}.", Count(std::ssize(cause.nodes), "node")));
    if (cause.root) {
      if (cause.root->attempts.empty()) lines.emplace_back("  It has no rule.");
      for (const auto& [rule, failure] : cause.root->attempts) lines.push_back(Format("  {}: {}", rule, failure));
    }
    for (const std::string& each : cause.advice) lines.push_back("  Try: " + each);
  }
  if (!report.command.empty()) lines.push_back("\nThis was tried, and works:\n  " + report.command);
  if (!report.guesses.empty()) lines.push_back("These sizes are a guess, so put in your own: " + report.guesses);
}

void AddParts(const RewriteReport& report, const Chain& chain, Strings& lines) {
  Table rows = {{"part", "nodes", "work", "inputs", "outputs"}};
  Strings answers;
  for (size_t index = 0; index < chain.parts.size(); ++index) {
    const Graph& graph = chain.parts[index].model.graph;
    rows.push_back({PartFile(chain, index), Format("{}", graph.node_count()),
                    Format("{:.1f}%", 100 * chain.parts[index].share), Format("{}", graph.inputs.size()),
                    Format("{}", graph.outputs.size())});
    if (!chain.parts[index].on_target || answers.size() == report.part_backends.size()) continue;
    answers.push_back(Format("{}: {}", PartFile(chain, index), report.part_backends[answers.size()]));
  }
  lines.push_back(Format("It runs as {}:\n{}", Count(std::ssize(chain.parts), "part"), TableText(rows, "lrrrr")));
  lines.insert(lines.end(), answers.begin(), answers.end());
}

void AddFindings(const std::vector<Finding>& findings, bool with_reasons, Strings& lines) {
  Table rows = {{"op", "nodes", "why", "becomes"}};
  for (const auto& [decision, nodes, advice] : findings) {
    if (with_reasons && decision.outcome == Decision::Outcome::kBlocked) continue;
    const std::string fate = decision.rules.empty() ? Word(decision.outcome) : Join(decision.rules, " > ");
    rows.push_back({decision.op, Format("{}", nodes.size()), decision.why_illegal, fate});
  }
  for (auto& row : rows) {
    if (!with_reasons) row.erase(row.begin() + 2);
  }
  if (rows.size() > 1) lines.push_back(TableText(rows, "lrll"));
}

void AddFusions(const std::vector<Fusion>& fusions, Strings& lines) {
  std::map<std::string, int> counts;
  for (const Fusion& fusion : fusions) ++counts[fusion.pattern];
  for (const auto& [pattern, count] : counts) {
    lines.push_back(Format("  Pattern {} is fused in {}.", pattern, Count(count, "place")));
  }
}

void AddKeptWide(const std::vector<KeptWide>& kept, Strings& lines) {
  std::map<std::string, std::vector<const KeptWide*>> by_reason;
  for (const KeptWide& each : kept) {
    const bool is_node = each.op != "input" && each.op != "output";
    if (is_node) by_reason[each.why].push_back(&each);
    if (!is_node) lines.push_back(Format("  Not converted: {} '{}', since {}.", each.op, each.name, each.why));
  }
  for (const auto& [why, nodes] : by_reason) {
    lines.push_back(Format("  Not converted: {} such as '{}' ({}), since {}.", Count(std::ssize(nodes), "node"),
                           nodes[0]->name, nodes[0]->op, why));
  }
}

std::string ProfileText(const Profile& profile) {
  double total = 0;
  for (const StepProfile& step : profile) total += step.seconds;
  Table rows = {{"time", "share", "calls", "result", "from", "kernel"}};
  for (const StepProfile& step : profile) {
    rows.push_back({Duration(step.seconds), Format("{:.1f}%", 100 * step.seconds / total), Format("{}", step.calls),
                    step.result, Join(step.ops, " "), step.kernel});
  }
  return Format("{}, {} when run one after another:\n{}", Count(std::ssize(profile), "step"), Duration(total),
                TableText(rows, "rrrlll"));
}

// "x: T, [bias: T], rest...: T".
std::string ParameterList(const std::vector<Parameter>& parameters) {
  Strings items;
  for (const auto& [name, group, arity] : parameters) {
    const std::string item =
        Format("{}{}{}{}", name, arity == Arity::kVariadic ? "..." : "", group.empty() ? "" : ": ", group);
    items.push_back(arity == Arity::kOptional ? "[" + item + "]" : item);
  }
  return Join(items);
}

std::string CpuText(const std::vector<CpuNode>& nodes) {
  std::map<std::string, int> counts;
  for (const CpuNode& node : nodes) ++counts[node.op];
  Strings parts;
  for (const auto& [op, count] : counts) parts.push_back(Format("{} {}", count, op));
  return nodes.empty() ? "No node falls back to the CPU."
                       : Format("{} on the CPU: {}.", Count(std::ssize(nodes), "node"), Join(parts));
}

std::string OutcomeText(const BackendReport& report) {
  using enum BackendReport::Outcome;
  if (report.outcome == kRejected) return "rejects the result: " + report.fault;
  if (report.outcome == kWrong) {
    return Format("takes the result, but its values are not those of {}: {}", report.reference, report.fault);
  }
  if (report.outcome == kTaken) return "takes the result. It can't run a model, so no values were compared.";
  return Format(
      "takes the result, and gives the values of {}, within the precision of {}: on {}, the largest error is {:.2g} of "
      "its output's largest value.",
      report.reference, report.precision, Count(report.samples, "sample"), report.largest_error);
}

}  // namespace

std::string ToString(const ArithmeticReport& report) {
  Strings lines;
  for (const std::string& remedy : report.remedies)
    lines.push_back(Format("  For the sake of {}, {}.", report.dtype, remedy));
  if (report.snr_db) {
    lines.push_back(Format("  In {}, on {}, the signal-to-noise ratio of the worst output is {}.", report.dtype,
                           Count(report.samples, report.are_given ? "given sample" : "seeded sample"),
                           Decibels(*report.snr_db)));
  }
  for (const std::string& note : report.notes) lines.push_back(Format("  In {}, {}.", report.dtype, note));
  lines.push_back("  " + report.assumption);
  return Join(lines, "\n");
}

std::string ToString(const BackendReport& report) {
  Strings lines = {Format("Backend {} {}", report.backend, OutcomeText(report))};
  if (report.accepted())
    lines.push_back("  " + (report.knows_placement ? CpuText(report.on_cpu) : "It does not tell where its nodes run."));
  lines.push_back(Format("  {} ({} from the cache) took it {}, and taught the target {}.",
                         Count(report.questions, "question"), report.cached_questions, Duration(report.seconds),
                         Count(std::ssize(report.lessons), "thing")));
  for (const CompiledFile& file : report.compiled) lines.push_back(Format("  It has built {}.", file.name));
  for (const std::string& note : report.notes) lines.push_back("  " + note);
  if (report.accepted()) return Join(lines, "\n");
  constexpr int64_t kMostShownLines = 60;
  lines.push_back("This is the smallest part found on which " + report.smallest_fault);
  const bool is_short = std::ranges::count(report.smallest_part, '\n') <= kMostShownLines;
  lines.push_back(is_short ? report.smallest_part : "(It is too long to show.)");
  lines.push_back(report.saved_failure.empty()
                      ? "--save-failure DIR saves it with its inputs, for a report to the vendor."
                      : Format("It is saved in {}, with its inputs and outputs.", report.saved_failure));
  return Join(lines, "\n");
}

std::string ToString(const CheckReport& report) {
  if (!report.graphs.empty()) return Format("{}\n\n{}", report.graphs[0].report, report.graphs[1].report);
  const Assessment& assessment = report.assessment;
  const Rewritten& result = assessment.rewritten;
  const std::string tally =
      result.decisions.empty()
          ? "every node is legal"
          : Format("{} illegal, {} blocked", Count(std::ssize(result.decisions), "node"), assessment.blocked_nodes);
  Strings lines = {Format("{} on target {} at opset {}: {}", report.model.empty() ? "The model" : report.model,
                          report.target, result.model.opset, tally)};
  AddCauses(report, lines);
  if (!report.causes.empty() && assessment.blocked_nodes < std::ssize(result.decisions)) {
    lines.emplace_back("\nThe other illegal nodes are mended:");
  }
  AddFusions(result.fusions, lines);
  AddFindings(assessment.findings, /*with_reasons=*/true, lines);
  lines.emplace_back();
  for (const std::string& warning : result.warnings) lines.push_back("Warning: " + warning);
  for (const std::string& note : report.notes) lines.push_back("Note: " + note);
  lines.push_back(Format("Rewritten, it would have {} and take about {}.",
                         Count(result.model.graph.node_count(), "node"), Bytes(assessment.projected_bytes)));
  if (report.arithmetic) {
    lines.push_back(ToString(*report.arithmetic));
    for (const std::string& fault : report.arithmetic->faults)
      lines.push_back(Format("  In {}, {}.", report.arithmetic->dtype, fault));
  }
  if (report.backend) lines.push_back(ToString(*report.backend));
  return Join(lines, "\n");
}

std::string ToString(const RewriteReport& report) {
  if (const auto& graphs = report.graphs; !graphs.empty()) {
    return Format("{}: {}\n{}: {}", graphs[0].file, graphs[0].report, graphs[1].file, graphs[1].report);
  }
  const Model& result = report.rewritten.model;
  Strings lines = {Format("{} at opset {} became {} for target {} at opset {}", Count(report.original_nodes, "node"),
                          report.original_opset, result.graph.node_count(), report.target, result.opset)};
  AddFusions(report.rewritten.fusions, lines);
  AddFindings(report.findings, /*with_reasons=*/false, lines);
  AddKeptWide(report.kept_wide, lines);
  if (report.arithmetic) lines.push_back(ToString(*report.arithmetic));
  if (report.quantization) lines.push_back(ToString(*report.quantization));
  if (report.chain) AddParts(report, *report.chain, lines);
  if (report.backend) lines.push_back(ToString(*report.backend));
  return Join(lines, "\n");
}

std::string ToString(const RunReport& report) {
  Strings lines = {"Ran on " + report.inputs};
  for (const auto& [name, tensor] : report.outputs) lines.push_back(Format("  {} = {}", name, tensor));
  if (!report.written_to.empty()) {
    lines.push_back(Format("Wrote {} to {}", Count(std::ssize(report.outputs), "output"), report.written_to));
  }
  if (report.profile) lines.push_back(ProfileText(*report.profile));
  return Join(lines, "\n");
}

std::string ToString(const BenchReport& report) {
  return Format("Median {} (fastest {}, 90th percentile {}) over {} warm runs on {}", Duration(report.median_seconds),
                Duration(report.min_seconds), Duration(report.p90_seconds), report.runs, report.inputs);
}

std::string ToString(const RuleList& list) {
  Table rows = {{"op", "rules, in the order tried"}};
  for (const auto& [op, rules] : list.ops) rows.push_back({op, Join(rules)});
  return TableText(rows, "ll");
}

std::string ToString(const OpReport& report) {
  const OpSignature& op = *report.signature;
  Strings lines = {Format("{}({}) => ({})", op.name, ParameterList(op.inputs), ParameterList(op.outputs))};
  for (const AttributeSpec& attribute : op.attributes) {
    lines.push_back(Format("  attribute {}: {}{}", attribute.name, attribute.kind,
                           attribute.default_value ? Format(" = {}", *attribute.default_value) : ""));
  }
  if (report.rules.empty()) lines.emplace_back("\nIt has no rule.");
  for (const auto& [rule, recipe] : report.rules) {
    lines.push_back(
        Format("\n{}, at {}{}", rule->id(), rule->location, rule->provider.empty() ? "" : ", from " + rule->provider));
    if (rule->compute_in_float32) lines.emplace_back("  It computes 16-bit floats in float32.");
    if (!rule->approximation.empty()) {
      lines.push_back(Format("  It needs {}: {}",
                             rule->only_if_preferred ? "a target that prefers it" : "--allow-approximate",
                             rule->approximation));
    }
    lines.push_back(recipe);
  }
  return Join(lines, "\n");
}

std::string ToString(const RuleTestReport& report) {
  using enum RuleTest::Outcome;
  return Format("{} passed, {} without an independent reference, {} not run, {} failed",
                Count(report.CountOf(kPassed), "rule"), report.CountOf(kNoReference), report.CountOf(kNotRun),
                report.CountOf(kFailed));
}

std::string ToString(const TargetList& list) {
  Table rows = {{"target", "opset", "description"}};
  for (const Target& target : list.targets) {
    rows.push_back({target.name(), Format("{}", target.opset_ceiling()), target.description()});
  }
  return TableText(rows, "lrl") + "\n\nNone was run on a vendor's hardware. --backend asks the backend that you have.";
}

std::string ToString(const PassRecord& pass) {
  return Format("pass {}: {}, {}", pass.name, Count(pass.nodes, "node"), Duration(pass.seconds));
}

}  // namespace opexpand
