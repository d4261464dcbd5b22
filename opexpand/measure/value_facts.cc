#include "opexpand/measure/value_facts.h"

#include "opexpand/analysis/gates.h"
#include "opexpand/analysis/parameters.h"
#include "opexpand/infer/expander_infer.h"
#include "opexpand/ir/error.h"
#include "opexpand/measure/seeding.h"

namespace opexpand::inline internal {
namespace {

// A branch that is never taken need not be valid, and must not hide what follows it.
void InferWhatItCan(Graph& graph, const ExpanderInfer& infer) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    const auto attempt = [](const std::function<void()>& step) {
      try {
        step();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its results stay unknown.
      }
    };
    attempt([&] { InferNode(graph, id, infer); });
    for (const auto& [name, attribute] : Attributes(node.op.attributes())) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      attempt([&] {
        Graph body = BindSubgraph(graph.CallOf(node), name, infer);
        InferWhatItCan(body, infer);
        node.op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
      });
    }
  }
}

ValueFact FactOf(const GraphValue& value, Sources sources, char is_parameter) {
  const Abstract& abstract = value.abstract;
  return {.type = {.dtype = abstract.dtype, .shape = abstract.shape, .elements = abstract.elements},
          .from_data = (sources & kFromContents) != 0,
          .from_layout = (sources & kFromData) == 0,
          .is_parameter = is_parameter != 0};
}

}  // namespace

ValueFacts::ValueFacts(Graph graph, const Feeds& frozen_inputs, const Context& context) : ops_(context.ops) {
  for (const GraphInput& input : graph.inputs) {
    GraphValue& value = graph.value(input.value);
    if (const auto frozen = frozen_inputs.find(value.name); frozen != frozen_inputs.end()) {
      value.abstract = Abstract::Of(frozen->second);
    }
  }
  InferWhatItCan(graph, context.infer);
  const GraphFacts<char> gates = TraceGates(graph);
  const auto source_of = [&](ValueId input) {
    return DescribesLayout(graph.value(input), gates[input] != 0) ? kFromLayout : kFromData;
  };
  const GraphFacts<Sources> sources = TraceSources(graph, {source_of});
  const GraphFacts<char> parameters = TraceParameters(graph, sources);
  Collect(graph, sources, parameters);
  for (const GraphOutput& output : graph.outputs) {
    ValueFact& fact = facts_[output.name] =
        FactOf(graph.value(output.value), sources[output.value], parameters[output.value]);
    if (fact.type.dtype == DType::kUnknown) fact.type = output.declared;
  }
}

void ValueFacts::Collect(const Graph& graph, const GraphFacts<Sources>& sources, const GraphFacts<char>& parameters) {
  for (const auto& [place, inner] : sources.bodies) {
    Collect(graph.node(place.first).op.GraphAttr(place.second), inner, parameters.bodies.at(place));
  }
  std::vector<bool> is_capture(graph.value_count());
  for (const ValueId capture : graph.captures) is_capture[capture] = true;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Abstract& abstract = graph.value(id).abstract;
    if (is_capture[id]) continue;
    // Two branches may each have a value of one name.
    const auto [entry, added] =
        facts_.try_emplace(graph.value(id).name, FactOf(graph.value(id), sources[id], parameters[id]));
    Abstract& type = entry->second.type;
    if (!added) {
      type = {.dtype = type.dtype == abstract.dtype ? type.dtype : DType::kUnknown,
              .shape = Either(type.shape, abstract.shape)};
    }
  }
}

const ValueFact& ValueFacts::operator[](const std::string& name) const {
  static const ValueFact kUnknown;
  const auto found = facts_.find(name);
  return found == facts_.end() ? kUnknown : found->second;
}

}  // namespace opexpand::inline internal
