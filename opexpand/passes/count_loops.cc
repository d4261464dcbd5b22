// The pass that finds how often a Loop runs, where constants decide its condition, so that it can be unrolled.
#include <algorithm>

#include "opexpand/ir/order.h"
#include "opexpand/ir/walk.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

constexpr int64_t kMostSteps = 2048;  // As many as are unrolled.

Tensor True() { return Tensor::FromInts(DType::kBool, {}, {1}); }

// The part of a body that its condition depends on, in this step or through an earlier one.
struct Counter {
  Graph graph;
  std::vector<size_t> fed_inputs;  // For each output, the input that it becomes. The first is the condition.
};

Counter CounterOf(const Graph& body) {
  std::vector<size_t> fed = {1};
  while (true) {
    Graph part = body;
    part.outputs.clear();
    for (const size_t input : fed) part.AddOutput(body.outputs.at(input - 1).value);
    part = RemoveDeadNodes(std::move(part));
    const std::vector<int> uses = part.UseCounts();
    const size_t known = fed.size();
    for (size_t input = 2; input < part.inputs.size(); ++input) {
      if (uses[part.inputs[input].value] > 0 && std::ranges::count(fed, input) == 0) fed.push_back(input);
    }
    if (fed.size() == known) return {std::move(part), std::move(fed)};
  }
}

// Folds the counter step by step. Nullopt if a condition is not a constant, or the steps are too many.
std::optional<int64_t> StepsOf(const Call& loop, const Context& context) {
  const std::optional<Ints> limit = loop.Has(0) ? loop.Input(0).ints() : Ints{Dim::kUnbounded};
  if (!limit || limit->size() != 1) return std::nullopt;
  Counter counter = CounterOf(loop.op.GraphAttr("body"));
  Graph& graph = counter.graph;
  const auto input = [&](size_t index) -> Abstract& { return graph.value(graph.inputs.at(index).value).abstract; };
  for (const size_t index : counter.fed_inputs)
    input(index) = loop.Has(index) ? loop.Input(index) : Abstract::Of(True());
  for (size_t i = 0; i < graph.captures.size(); ++i) graph.value(graph.captures[i]).abstract = *loop.captures.at(i);
  for (int64_t step = 0; step <= kMostSteps; ++step) {
    const std::optional<Ints> goes_on = input(1).ints();
    if (step >= limit->front() || goes_on == Ints{0}) return step;
    if (goes_on != Ints{1}) break;
    input(0) = Abstract::Of(Tensor::FromInts(DType::kInt64, {}, {step}));
    const Graph folded = Lower(graph, context, {.legality = [](const Call&) { return std::nullopt; }}).graph;
    for (size_t i = 0; i < folded.outputs.size(); ++i) {
      input(counter.fed_inputs[i]) = folded.value(folded.outputs[i].value).abstract;
    }
  }
  return std::nullopt;
}

// Whether the body computes its condition, and does not just hand on the last one or a constant.
bool MayStopEarly(const Node& node) {
  if (!node.op.Is(OpTrait::kLoops)) return false;
  const Graph& body = node.op.GraphAttr("body");
  if (body.outputs.empty()) return false;
  const Node* producer = ProducerOf(body, PastIdentities(body, body.outputs[0].value));
  return producer != nullptr && !producer->op.Is(OpTrait::kHoldsConstant);
}

void SetSteps(Rewriter& rewriter, NodeId id, int64_t steps) {
  Node loop = rewriter.node(id);
  Graph body = loop.op.GraphAttr("body");
  body.outputs[0] = {.value = body.AddConstant(True()), .name = body.outputs[0].name};
  loop.op.attributes().Set("body", std::make_shared<const Graph>(RemoveDeadNodes(std::move(body))));
  loop.inputs.resize(std::max<size_t>(loop.inputs.size(), 2), kNoValue);
  loop.inputs[0] = rewriter.AddConstant(Tensor::FromInts(DType::kInt64, {}, {steps}));
  loop.inputs[1] = rewriter.AddConstant(True());
  rewriter.Replace(id, std::move(loop));
}

}  // namespace

bool CountLoops(RewriteState& state) {
  bool may_apply = false;
  ForEachNode(state.graph(), [&](const Graph&, const Node& node) { may_apply |= MayStopEarly(node); });
  if (!may_apply) return false;
  if (!state.inferred()) state.Lower();
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  const bool changed = state.Apply([&](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Call call = graph.CallOf(graph.node(id));
      if (!MayStopEarly(graph.node(id)) || !legality(call)) continue;
      try {
        if (const std::optional<int64_t> steps = StepsOf(call, rewriter.context())) SetSteps(rewriter, id, *steps);
      } catch (const Error&) {
        continue;  // A step is invalid, which the legaliser tells.
      }
    }
  });
  if (changed) state.Lower();
  return changed;
}

}  // namespace opexpand::inline internal::passes
