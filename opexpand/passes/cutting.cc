#include "opexpand/passes/cutting.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

class PartBuilder {
 public:
  explicit PartBuilder(const Model& whole)
      : whole_(whole.graph), part_{{}, whole.opset, whole.other_opsets, whole.ir_version, {}, whole.extras} {
    part_.graph.name = whole_.name;
  }

  bool Has(ValueId id) const { return twins_.contains(id); }
  const ValueIds& borrowed() const { return borrowed_; }

  // What no node so far computes is a constant or an input.
  ValueId Read(ValueId id) {
    if (id == kNoValue || Has(id)) return id == kNoValue ? id : twins_.at(id);
    GraphValue value = whole_.value(id);
    const auto input = std::ranges::find(whole_.inputs, id, &GraphInput::value);
    const bool is_computed = value.producer != kNoNode;
    if (is_computed) {
      value = {value.name, InterfaceType(value)};
      borrowed_.push_back(id);
    }
    const ValueId twin = twins_[id] = part_.graph.AddValue(std::move(value));
    if (is_computed) part_.graph.inputs.push_back({twin});
    if (input != whole_.inputs.end()) part_.graph.inputs.push_back({twin, input->default_value});
    return twin;
  }

  void Add(Node node) {
    for (ValueId& operand : node.inputs) operand = Read(operand);
    for (ValueId& operand : node.captures) operand = Read(operand);
    for (ValueId& output : node.outputs) {
      if (output != kNoValue) output = twins_[output] = part_.graph.AddValue(whole_.value(output));
    }
    part_.graph.AddNode(std::move(node));
  }

  void Give(GraphOutput output) {
    if (std::ranges::count(part_.graph.outputs, output.name, &GraphOutput::name) > 0) return;
    output.value = Read(output.value);
    part_.graph.outputs.push_back(std::move(output));
  }

  Model Finish(const NamedBounds& bounds) && {
    for (const std::string& name : DimNames(part_.graph)) {
      if (bounds.contains(name)) part_.bounds[name] = bounds.at(name);
    }
    return std::move(part_);
  }

 private:
  const Graph& whole_;
  Model part_;
  std::map<ValueId, ValueId> twins_;
  ValueIds borrowed_;  // From earlier parts.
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
  std::vector<PartBuilder> builders;
  std::vector<size_t> homes(graph.node_count());
  double total = 0;
  for (const Leg& leg : legs) {
    PartBuilder& builder = builders.emplace_back(model);
    for (const NodeId id : leg.nodes) {
      builder.Add(graph.node(id));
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
  for (const PartBuilder& builder : builders) {
    for (const ValueId id : builder.borrowed()) {
      home_of(id).Give({id, graph.value(id).name, InterfaceType(graph.value(id))});
    }
  }
  for (const GraphInput& input : graph.inputs) {
    chain.inputs.push_back(graph.value(input.value).name);
    if (std::ranges::none_of(builders, [&](const PartBuilder& each) { return each.Has(input.value); })) {
      builders[spare].Read(input.value);
    }
  }
  for (size_t i = 0; i < legs.size(); ++i) {
    chain.parts.push_back(
        {std::move(builders[i]).Finish(model.bounds), legs[i].on_target, total > 0 ? legs[i].work / total : 1});
  }
  return chain;
}

}  // namespace opexpand::inline internal
