#include "opexpand/surgery/batcher.h"

#include <algorithm>

#include "opexpand/emitter/form.h"
#include "opexpand/expander/apply_rule.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/limits.h"
#include "opexpand/surgery/lowering.h"

namespace opexpand::batching {
namespace {

BatchRule RuleFor(const Operation& op) {
  for (const auto family : {MovementRule, ArithmeticRule, LayerRule, ControlFlowRule}) {
    if (const BatchRule rule = family(op)) return rule;
  }
  return nullptr;
}

size_t OutputCount(const Operation& op, const std::vector<bool>& wanted) {
  size_t count = wanted.size();
  const auto is_optional = [&](size_t index) {
    const Parameter* output = op.signature().OutputAt(index);
    return output != nullptr && output->arity == Arity::kOptional;
  };
  // In training it must have all three.
  while (count > 1 && !wanted[count - 1] && is_optional(count - 1) && op.IntOr("training_mode", 0) == 0) --count;
  return count;
}

Values ValuesOf(const RowsList& operands) {
  Values values;
  for (const Rows& x : operands) values.push_back(x.value);
  return values;
}

// It only words a refusal.
bool ShapeDependsOnRows(const Step& step) {
  const auto varies = [&](size_t index) { return step.Has(index) && step.inputs[index].varies(); };
  const auto is_fixed = [](const Abstract* value) { return value == nullptr || value->shape.is_static(); };
  const Call& call = step.call;
  return std::ranges::any_of(step.op.traits().shape_inputs, varies) ||
         (step.op.signature().declared() && std::ranges::all_of(call.inputs, is_fixed) &&
          std::ranges::all_of(call.captures, is_fixed) &&
          std::ranges::any_of(call.outputs, [&](const Abstract* x) { return !is_fixed(x) && !x->other_type; }));
}

}  // namespace

void Batcher::Fill(const Graph& graph, RowsList& values) {
  const std::vector<int> uses = graph.UseCounts();
  const auto read = [&](const ValueIds& ids) {
    RowsList operands;
    for (const ValueId id : ids) {
      if (id != kNoValue && !values[id].present() && graph.value(id).abstract.constant) {
        values[id] = {batch_.emitter().Constant(graph.value(id).abstract.constant), graph.value(id).abstract.shape};
      }
      operands.push_back(id == kNoValue ? Rows() : values[id]);
    }
    return operands;
  };
  for (const Node& node : graph.nodes()) {
    InterruptionCheck::Poll();
    std::vector<bool> wanted;
    for (const ValueId output : node.outputs) wanted.push_back(output != kNoValue && uses[output] > 0);
    const RowsList results =
        WithContext([&] { return graph.Label(node).empty() ? node.op.name() : graph.Describe(node); },
                    [&] { return OfNode(graph.CallOf(node), read(node.inputs), read(node.captures), wanted); });
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      Rows& result = values[node.outputs[i]] = results.at(i);
      result.row = Both(result.row, graph.value(node.outputs[i]).abstract.shape).value_or(result.row);
    }
  }
  for (const GraphOutput& output : graph.outputs) read({output.value});
}

RowsList Batcher::OfGraph(const Graph& graph, const RowsList& inputs, const RowsList& captures) {
  RowsList values(graph.value_count());
  for (size_t i = 0; i < graph.inputs.size(); ++i) values[graph.inputs[i].value] = inputs.at(i);
  for (size_t i = 0; i < graph.captures.size(); ++i) values[graph.captures[i]] = captures.at(i);
  Fill(graph, values);
  RowsList results;
  for (const GraphOutput& output : graph.outputs) results.push_back(values[output.value]);
  return results;
}

RowsList Batcher::OfNode(const Call& call, const RowsList& inputs, const RowsList& captures,
                         const std::vector<bool>& wanted) {
  const GraphBatcher batch_graph = std::bind_front(&Batcher::OfGraph, this);
  Step step = {batch_, batch_.emitter(), call.op, call, inputs, captures, OutputCount(call.op, wanted), batch_graph};
  step.through = [&](const RuleBody& body) {
    return Through({.op = call.op.name(), .body = body, .opset = kNewestOpset}, step, wanted);
  };
  if (call.op.effect() == Effect::kRandom || std::ranges::any_of(inputs, &Rows::varies) ||
      std::ranges::any_of(captures, &Rows::varies)) {
    return ByAnyRule(step, wanted);
  }
  RowsList results;
  for (const Value value :
       step.e.Emit(call.op, IntList(ValuesOf(inputs)).items, ValuesOf(captures), step.output_count)) {
    results.push_back({value, call.HasOutput(results.size()) ? call.Output(results.size()).shape : Shape()});
  }
  return results;
}

RowsList Batcher::Through(const Rule& rule, const Step& step, const std::vector<bool>& wanted) {
  const Graph patch = Folded(BuildPatch(rule, step.call, wanted, context_.ops, context_.infer), context_);
  CheckResults(patch, step.call, wanted);
  RowsList operands;
  std::ranges::copy_if(step.inputs, std::back_inserter(operands), &Rows::present);
  operands.insert(operands.end(), step.captures.begin(), step.captures.end());
  const RowsList given = OfGraph(patch, operands, {});
  RowsList results;
  auto next = given.begin();
  for (const bool is_wanted : wanted) results.push_back(is_wanted ? *next++ : Rows());
  return results;
}

// What a failed attempt has emitted is dead.
RowsList Batcher::ByAnyRule(const Step& step, const std::vector<bool>& wanted) {
  std::string why;
  const auto attempt = [&](const std::function<RowsList()>& build) -> std::optional<RowsList> {
    try {
      return build();
    } catch (const Error& error) {
      if (why.empty()) why = error.what();
      return std::nullopt;
    }
  };
  if (const BatchRule rule = RuleFor(step.op)) {
    if (auto results = attempt([&] { return rule(step); })) return *std::move(results);
  }
  const std::string form = FormKey().Add(step.call).Take();
  if (std::ssize(expanding_) < limits::kSubgraphDepth && std::ranges::count(expanding_, form) == 0) {
    for (const Rule* rule : context_.rules.RulesFor(step.op.name())) {
      if (rule->keeps_op || rule->only_if_preferred || !rule->approximation.empty()) continue;
      expanding_.push_back(form);
      auto results = attempt([&] { return Through(*rule, step, wanted); });
      expanding_.pop_back();
      if (results) return *std::move(results);
    }
  }
  if (ShapeDependsOnRows(step))
    Decline("the shape of its result depends on each row's values, so rows can't be stacked");
  Decline("{}", why.empty() ? "no trait or rule tells how it treats a batch" : why);
}

}  // namespace opexpand::batching
