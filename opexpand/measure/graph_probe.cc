#include "opexpand/measure/graph_probe.h"

#include <algorithm>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/differences.h"

namespace opexpand::inline internal {

ProbedGraph::ProbedGraph(const Graph& graph, const Model& around, Compiler compile)
    : graph_(graph), empty_{.opset = around.opset, .other_opsets = around.other_opsets}, compile_(std::move(compile)) {}

Feeds ProbedGraph::Known(const Feeds& inputs) const {
  const Feeds taken = InputsFor(graph_, inputs);
  Feeds known;
  for (const auto& [value, fallback] : graph_.inputs) {
    const auto given = taken.find(graph_.value(value).name);
    if (given != taken.end() || fallback) known[Key(value)] = given != taken.end() ? given->second : fallback;
  }
  return known;
}

double ProbedGraph::WeightBytesOf(const std::string& value) const {
  const NodeId producer = ProducerOf(value);
  double bytes = 0;
  for (const ValueId operand : spares_memory_&& producer != kNoNode ? graph_.node(producer).Operands() : ValueIds()) {
    bytes += static_cast<double>(graph_.value(operand).abstract.constant.bytes().size());
  }
  return bytes;
}

Cone ProbedGraph::ConeOf(const Strings& values, const Stops& stops) const {
  std::vector<NodeId> roots;
  for (const std::string& value : values) roots.push_back(ProducerOf(value));
  Cone cone = {NodesBehind(graph_, roots, [&](ValueId id) { return stops(Key(id)); })};
  std::set<ValueId> met;
  for (const NodeId id : cone.nodes) {
    for (const ValueId operand : graph_.node(id).Operands()) {
      const GraphValue& value = graph_.value(operand);
      const bool is_outside = !std::ranges::binary_search(cone.nodes, value.producer);
      if (is_outside && !value.abstract.constant && met.insert(operand).second) cone.frontier.push_back(Key(operand));
    }
  }
  return cone;
}

Attempt ProbedGraph::Compute(const Strings& values, const Cone& cone, const Feeds& frontier) {
  if (spares_memory_) parts_.clear();
  Runner& runner = parts_[{values, cone.frontier}];
  if (!runner) {
    Excerpt excerpt(graph_, [&](Excerpt& part, ValueId id) {
      const Abstract& abstract = graph_.value(id).abstract;
      if (abstract.constant) return part.Adopt(id, {.abstract = abstract});
      return part.graph.inputs.emplace_back(part.Adopt(id, {Key(id), abstract.type()})).value;
    });
    for (const NodeId id : cone.nodes) excerpt.Add(id);
    for (const std::string& value : values) excerpt.graph.AddOutput(excerpt.Read(std::stoi(value)), value);
    Model part = empty_;
    part.graph = std::move(excerpt.graph);
    runner = compile_(part);
  }
  return runner(frontier);
}

}  // namespace opexpand::inline internal
