// If and Loop, whose bodies are built in scopes of their own.
#include "opexpand/emitter/emitter.h"
#include "opexpand/emitter/scope.h"
#include "opexpand/infer/operands.h"

namespace opexpand {
namespace {

Abstract ScalarOf(DType dtype) { return {.dtype = dtype, .shape = Shape::Scalar()}; }

}  // namespace

// `captures` holds those of the node's earlier subgraphs, and gains this one's.
Subgraph Emitter::BuildSubgraph(const Abstracts& inputs, Values& captures,
                                const std::function<Values(const Values&)>& body) {
  Scope& scope = *scopes_.emplace_back(std::make_unique<Scope>(scopes_opened_++));
  try {
    for (const Value capture : captures) Resolve(capture);
    Values arguments;
    for (const Abstract& input : inputs) arguments.push_back(Input("", input));
    auto graph = std::make_shared<const Graph>(Finish(body(arguments)));
    captures = scope.captured();
    scopes_.pop_back();
    return graph;
  } catch (...) {
    scopes_.pop_back();
    throw;
  }
}

Values Emitter::If(Value condition, const std::function<Values()>& then_branch,
                   const std::function<Values()>& else_branch) {
  if (condition.is_constant()) return condition.number() != 0 ? then_branch() : else_branch();
  Values captures;
  Graph yes = *BuildSubgraph({}, captures, [&](const Values&) { return then_branch(); });
  const Subgraph no = BuildSubgraph({}, captures, [&](const Values&) { return else_branch(); });
  while (yes.captures.size() < captures.size()) {
    yes.captures.push_back(yes.AddValue({.abstract = captures[yes.captures.size()].abstract()}));
  }
  const Operation op(ops_.Get("If"),
                     {{"then_branch", std::make_shared<const Graph>(std::move(yes))}, {"else_branch", no}});
  return Emit(op, IntList(condition).items, captures, no->outputs.size());
}

Values Emitter::Loop(Operand trip_count, Value condition, const Values& initial,
                     const std::function<LoopStep(Value iteration, const Values& carried)>& body) {
  constexpr size_t kFirstCarried = 2;
  Abstracts inputs = {ScalarOf(DType::kInt64), ScalarOf(DType::kBool)};
  for (const Value value : initial) inputs.push_back(value.abstract().type());
  const auto build_step = [&](const Values& arguments) {
    const LoopStep step = body(arguments[0], Values(arguments.begin() + kFirstCarried, arguments.end()));
    if (step.carried.size() != initial.size()) {
      Decline("a Loop carries {} values, not {}", initial.size(), step.carried.size());
    }
    Values results = step.go_on.present() ? step.go_on : arguments[1];
    for (size_t i = 0; i < initial.size(); ++i) results.push_back(CastLike(step.carried[i], initial[i]));
    results.insert(results.end(), step.scanned.begin(), step.scanned.end());
    return results;
  };
  while (true) {
    Values captures;
    const Subgraph graph = BuildSubgraph(inputs, captures, build_step);
    bool stable = true;
    for (size_t i = 0; i < initial.size(); ++i) {
      Shape& assumed = inputs[kFirstCarried + i].shape;
      if (Loosen(assumed, Either(assumed, graph->value(graph->outputs[1 + i].value).abstract.shape))) stable = false;
    }
    if (!stable) continue;
    // Runtimes disagree on a body's condition when the node has none, so it always has one.
    const IntList operands = IntList{trip_count, condition.present() ? condition : Cast(true, DType::kBool)} + initial;
    return Emit(Operation(ops_.Get("Loop"), {{"body", graph}}), operands.items, captures, graph->outputs.size() - 1);
  }
}

}  // namespace opexpand
