#include "opexpand/surgery/cutting.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/error.h"
#include "opexpand/ir/excerpt.h"

namespace opexpand::inline internal {
namespace {

class PartBuilder : public Excerpt {
 public:
  PartBuilder(const Graph& whole, const std::map<ValueId, Tensor>& defaults, ValueIds& borrowed)
      : Excerpt(whole, [&](Excerpt& part, ValueId id) {
          const GraphValue& value = whole.value(id);
          const bool is_computed = value.producer != kNoNode;
          const ValueId twin = part.Adopt(id, is_computed ? GraphValue{value.name, InterfaceType(value)} : value);
          if (is_computed) borrowed.push_back(id);
          if (!value.abstract.constant || is_computed)
            part.graph.inputs.push_back({twin, is_computed ? Tensor() : defaults.at(id)});
          return twin;
        }) {
    graph.name = whole.name;
  }

  void Give(GraphOutput output) {
    if (!given_.insert(output.name).second) return;
    output.value = Read(output.value);
    graph.outputs.push_back(std::move(output));
  }

  Model Finish(const Model& whole) && {
    Model part = {std::move(graph),       whole.opset, whole.other_opsets, whole.ir_version, {}, whole.extras,
                  whole.has_external_data};
    for (const std::string& name : DimNames(part.graph)) {
      if (whole.bounds.contains(name)) part.bounds[name] = whole.bounds.at(name);
    }
    return part;
  }

 private:
  std::set<std::string> given_;
};

}  // namespace

// A file can name a dim, but not give its formula.
Abstract InterfaceType(const GraphValue& value) {
  Abstract type = value.abstract.type();
  if (type.dtype == DType::kUnknown && !type.other_type) {
    ThrowUnsupported("can't cut at '{}', whose type is unknown", value.name);
  }
  if (!type.shape.has_rank()) return type;
  Dims dims = type.shape.dims();
  for (Dim& dim : dims) {
    if (!dim.is_static()) dim = dim.symbol().empty() ? Dim() : Dim::Symbol(dim.symbol());
  }
  type.shape = std::move(dims);
  return type;
}

void NameValuesApart(Graph& graph) {
  std::set<std::string> taken;
  std::set<ValueId> named;
  for (const GraphInput& input : graph.inputs) taken.insert(graph.value(input.value).name);
  for (const GraphOutput& output : graph.outputs) {
    taken.insert(output.name);
    if (graph.value(output.value).producer != kNoNode && named.insert(output.value).second) {
      graph.value(output.value).name = output.name;
    }
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (graph.value(id).producer == kNoNode || named.contains(id)) continue;
    std::string& name = graph.value(id).name;
    while (name.empty() || !taken.insert(name).second) name += Format("_v{}", id);
  }
}

Chain CutIntoParts(const Model& model, const std::vector<Leg>& legs) {
  const Graph& graph = model.graph;
  std::map<ValueId, Tensor> defaults;
  for (const GraphInput& input : graph.inputs) defaults[input.value] = input.default_value;
  ValueIds borrowed;  // By a part from an earlier one.
  std::vector<PartBuilder> builders;
  std::vector<size_t> homes(graph.node_count());
  double total = 0;
  for (const Leg& leg : legs) {
    PartBuilder& builder = builders.emplace_back(graph, defaults, borrowed);
    for (const NodeId id : leg.nodes) {
      builder.Add(id);
      homes[id] = builders.size() - 1;
    }
    total += leg.work;
  }
  // What needs no node goes where it troubles no backend.
  const size_t spare = std::min<size_t>(legs[0].on_target ? 1 : 0, legs.size() - 1);
  const auto home_of = [&](ValueId id) -> PartBuilder& {
    return builders[graph.value(id).producer == kNoNode ? spare : homes[graph.value(id).producer]];
  };
  Chain chain;
  for (const GraphOutput& output : graph.outputs) {
    chain.outputs.push_back(output.name);
    home_of(output.value).Give(output);
  }
  for (const ValueId id : borrowed) home_of(id).Give({id, graph.value(id).name, InterfaceType(graph.value(id))});
  std::set<std::string> taken;
  for (const PartBuilder& builder : builders) {
    for (const GraphInput& input : builder.graph.inputs) taken.insert(builder.graph.value(input.value).name);
  }
  for (const GraphInput& input : graph.inputs) {
    chain.inputs.push_back(graph.value(input.value).name);
    if (!taken.contains(chain.inputs.back())) builders[spare].Read(input.value);
  }
  for (size_t i = 0; i < legs.size(); ++i) {
    chain.parts.push_back(
        {std::move(builders[i]).Finish(model), legs[i].on_target, total > 0 ? legs[i].work / total : 1});
  }
  return chain;
}

}  // namespace opexpand::inline internal
