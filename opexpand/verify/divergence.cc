#include "opexpand/verify/divergence.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// By name, the values that nodes give. An output goes by the name that the graph gives it.
std::map<std::string, ValueId> ComputedValues(const Graph& graph) {
  std::map<std::string, ValueId> values;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const GraphValue& value = graph.value(id);
    if (value.producer != kNoNode && !value.name.empty()) values[value.name] = id;
  }
  for (const GraphOutput& output : graph.outputs) {
    if (graph.value(output.value).producer != kNoNode) values[output.name] = output.value;
  }
  return values;
}

}  // namespace

Strings SharedValues(const Graph& original, const Graph& rewritten, std::string_view output) {
  std::vector<bool> needed(rewritten.value_count());
  needed[std::ranges::find(rewritten.outputs, output, &GraphOutput::name)->value] = true;
  for (NodeId id = rewritten.node_count(); id-- > 0;) {
    const Node& node = rewritten.node(id);
    if (std::ranges::none_of(node.outputs, [&](ValueId value) { return value != kNoValue && needed[value]; })) continue;
    for (const ValueId operand : node.Operands()) needed[operand] = true;
  }
  const std::map<std::string, ValueId> in_original = ComputedValues(original);
  std::multimap<NodeId, std::string> by_producer;
  for (const auto& [name, id] : ComputedValues(rewritten)) {
    if (needed[id] && in_original.contains(name)) by_producer.emplace(rewritten.value(id).producer, name);
  }
  Strings shared;
  for (const auto& [producer, name] : by_producer) shared.push_back(name);
  return shared;
}

void Expose(Graph& graph, const Strings& values) {
  std::map<std::string, ValueId> hidden = ComputedValues(graph);
  for (const GraphOutput& output : graph.outputs) hidden.erase(output.name);
  for (const std::string& name : values) {
    if (hidden.contains(name)) graph.AddOutput(hidden[name], name);
  }
}

Divergence Blame(const Graph& rewritten, const std::string& value, std::string mismatch) {
  const Node& producer = rewritten.node(rewritten.value(ComputedValues(rewritten).at(value)).producer);
  Divergence divergence = {.value = value, .node = rewritten.Describe(producer), .mismatch = std::move(mismatch)};
  if (!producer.origin) return divergence;
  divergence.node = Format("node '{}' ({})", producer.origin->node, producer.origin->op);
  std::set<std::string> chains;
  for (const Node& node : rewritten.nodes()) {
    if (node.origin && node.origin->node == producer.origin->node) chains.insert(node.origin->rule);
  }
  divergence.rules.assign(chains.begin(), chains.end());
  return divergence;
}

}  // namespace opexpand::inline internal
