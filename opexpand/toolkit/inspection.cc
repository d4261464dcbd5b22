// The commands that show what there is: a model, the rules and the targets.
#include <algorithm>

#include "opexpand/analysis/intervals.h"
#include "opexpand/analysis/roles.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/formats/chain_folder.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/toolkit/cpu_marks.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/picture.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/toolkit.h"
#include "opexpand/toolkit/wording.h"

namespace opexpand {

namespace {

std::string RangesText(const Graph& graph, const Context& context) {
  const GraphFacts<Interval> intervals = TraceIntervals(graph, UnfoldingBy(context));
  const GraphFacts<Role> roles = TraceRoles(graph, UnfoldingBy(context));
  Table rows = {{"value", "from", "type", "interval", "leads to"}};
  const auto add = [&](ValueId id, const std::string& source) {
    const GraphValue& value = graph.value(id);
    const Role::Kind role = roles[id].kind;
    rows.push_back({value.name, source, ToString(value.abstract.dtype), ToString(intervals[id]),
                    role == Role::Kind::kData ? "" : ToString(role)});
  };
  for (const GraphInput& input : graph.inputs) add(input.value, "input");
  for (const Node& node : graph.nodes()) {
    for (const ValueId output : Present(node.outputs)) add(output, node.op.name());
  }
  return TableText(rows, "lllll");
}

}  // namespace

std::string Toolkit::ShowModel(const Subject& model, const ShowRequest& request) const {
  InputFiles(*this, model).Protect(request.picture);
  Model bounded = model.model;
  ApplyDims(bounded, request.dims);
  const Model inferred = NamingFile(model.path, [&] { return Inferred(bounded); });
  if (request.ranges && !request.picture.empty()) ThrowInvalid("--ranges can't go with -o");
  if (request.picture.empty() && (request.backend || request.all_nodes)) {
    ThrowInvalid("--backend and --all-nodes need -o");
  }
  if (request.ranges) return RangesText(inferred.graph, context());
  if (request.picture.empty()) return ModelText(inferred, /*whole=*/false);
  DrawingOptions drawing = {.all_nodes = request.all_nodes};
  if (IsChainFolder(model.path)) MarkCpuParts(ReadChain(model.path, ops_), drawing);
  if (request.backend) MarkFallbacks(inferred, *request.backend, drawing);
  WritePicture(inferred.graph, drawing, request.picture);
  return "";
}

RuleList Toolkit::ListRules() const {
  RuleList list;
  for (const std::string& op : rules_.Ops()) {
    Strings& names = list.ops.emplace_back(op, Strings()).second;
    for (const Rule* rule : rules_.RulesFor(op)) names.push_back(rule->name);
  }
  return list;
}

OpReport Toolkit::DescribeOp(std::string_view op) const {
  OpReport report = {ops_.Get(op)};
  for (const Rule* rule : rules_.RulesFor(op)) report.rules.emplace_back(rule, RecipeOf(*rule, context()));
  return report;
}

RuleTestReport Toolkit::TestRules(const Strings& ops, const Strings& ort_ops,
                                  const std::function<void(const RuleTest&)>& on_result) const {
  RuleTestReport report;
  Strings all;
  std::ranges::set_union(rules_.Ops(), OpsWithUsersKernels(kernels_, ops_), std::back_inserter(all));
  for (const std::string& op : ops.empty() ? all : ops) {
    for (RuleTest& test : opexpand::TestRules(op, job_context(), kernels_, ort_ops)) {
      if (on_result) on_result(test);
      report.tests.push_back(std::move(test));
    }
  }
  return report;
}

int64_t RuleTestReport::CountOf(RuleTest::Outcome outcome) const {
  return std::ranges::count(tests, outcome, &RuleTest::outcome);
}

Verdict RuleTestReport::verdict() const {
  using enum RuleTest::Outcome;
  if (CountOf(kFailed) > 0) return Verdict::kFailed;
  return CountOf(kNotRun) > 0 || CountOf(kPassed) == 0 ? Verdict::kNotVerified : Verdict::kPassed;
}

TargetList Toolkit::ListTargets() const {
  TargetList list;
  for (const std::string& name : Target::BuiltinNames()) list.targets.push_back(Target::Builtin(name));
  for (const auto& [name, target] : targets_) list.targets.push_back(target);
  return list;
}

}  // namespace opexpand
