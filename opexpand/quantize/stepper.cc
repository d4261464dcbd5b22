#include "opexpand/quantize/stepper.h"

#include <algorithm>

#include "opexpand/analysis/unfolding.h"
#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/interruption.h"

namespace opexpand::inline internal {

NodeProgram::NodeProgram(const Model& model, const std::vector<NodeId>& nodes, const Lab& lab,
                         const std::map<ValueId, Tensor>& constants, ValueIds results)
    : results_(results.empty() ? Present(model.graph.node(nodes.back()).outputs) : std::move(results)) {
  Excerpt excerpt(model.graph, [&](Excerpt& part, ValueId id) {
    const Abstract& abstract = model.graph.value(id).abstract;
    if (abstract.constant)
      return part.Adopt(id, {.abstract = constants.contains(id) ? Abstract::Of(constants.at(id)) : abstract});
    inputs_.push_back(id);
    return part.graph.inputs.emplace_back(part.Adopt(id, {ProbedGraph::Key(id), abstract.type()})).value;
  });
  for (const NodeId id : nodes) excerpt.Add(id);
  for (const ValueId id : results_) excerpt.graph.AddOutput(excerpt.Read(id), ProbedGraph::Key(id));
  runner_ = lab.compiler(/*fuse=*/true)(
      {.graph = std::move(excerpt.graph), .opset = model.opset, .other_opsets = model.other_opsets});
}

std::vector<Batch> NodeProgram::Run(const Reader& read, size_t samples) const {
  InterruptionCheck::Poll();
  std::vector<Batch> results(results_.size());
  for (size_t sample = 0; sample < samples; ++sample) {
    Feeds feeds;
    for (const ValueId id : inputs_) feeds[ProbedGraph::Key(id)] = read(id)[sample];
    Attempt attempt = runner_(feeds);
    if (attempt.refusal) throw Error(*attempt.refusal);
    for (size_t i = 0; i < results_.size(); ++i) {
      results[i].push_back(attempt.outputs[ProbedGraph::Key(results_[i])]);
      if (!results[i].back()) ThrowUnsupported("a model with values that are no tensors can't be quantised");
    }
  }
  return results;
}

Stepper::Stepper(const Graph& graph, std::span<const Sample> samples)
    : samples_(samples.size()), values_(graph.value_count()), uses_(graph.UseCounts()) {
  for (const Sample& sample : samples) {
    const Feeds inputs = InputsFor(graph, sample.inputs);
    for (const auto& [id, fallback] : graph.inputs) {
      const auto given = inputs.find(graph.value(id).name);
      values_[id].push_back(given != inputs.end() ? given->second : fallback);
    }
  }
}

void Stepper::Run(const NodeProgram& program) {
  std::vector<Batch> results = program.Run([this](ValueId id) -> const Batch& { return values_[id]; }, samples_);
  for (size_t i = 0; i < results.size(); ++i) values_[program.results()[i]] = std::move(results[i]);
}

void Stepper::Release(const Node& node) {
  for (const ValueId operand : node.Operands()) {
    if (--uses_[operand] == 0) values_[operand].clear();
  }
}

void ForEachBatch(const Model& model, std::span<const Sample> samples, const Lab& lab, const BatchVisitor& visit) {
  const Graph& graph = model.graph;
  Stepper values(graph, samples);
  for (const GraphInput& input : graph.inputs) visit(input.value, values[input.value]);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (IsConstantNode(graph, node)) continue;
    WithContext([&] { return graph.Describe(node); }, [&] { values.Run(NodeProgram(model, {id}, lab)); });
    for (const ValueId output : Present(node.outputs)) visit(output, values[output]);
    values.Release(node);
  }
}

bool IsConstantNode(const Graph& graph, const Node& node) {
  return std::ranges::all_of(Present(node.outputs),
                             [&](ValueId id) { return bool{graph.value(id).abstract.constant}; });
}

}  // namespace opexpand::inline internal
