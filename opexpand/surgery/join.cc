#include "opexpand/surgery/join.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/surgery/interface.h"
#include "opexpand/surgery/lowering.h"

namespace opexpand::inline internal {
namespace {

using Names = std::set<std::string>;

std::string Claim(const std::string& wanted, Names& taken) {
  std::string name = wanted;
  for (int copy = 2; !name.empty() && !taken.insert(name).second; ++copy) name = Format("{}_{}", wanted, copy);
  return name;
}

template <class Items, class Key>
auto FindOrNull(Items& items, const std::string& name, Key key) {
  const auto found = std::ranges::find(items, name, key);
  return found == items.end() ? nullptr : &*found;
}

const GraphOutput* FindOutput(const Graph& graph, const std::string& name) {
  return FindOrNull(graph.outputs, name, &GraphOutput::name);
}

const GraphInput* FindInput(const Graph& graph, const std::string& name) {
  return FindOrNull(graph.inputs, name, [&](const GraphInput& input) { return graph.value(input.value).name; });
}

Connections UsualConnections(const Graph& first, const Graph& second) {
  Connections by_name;
  Connections by_position;
  for (const GraphInput& input : second.inputs) {
    const std::string& name = second.value(input.value).name;
    if (FindOutput(first, name) != nullptr) by_name.emplace_back(name, name);
    if (!input.default_value && by_position.size() < first.outputs.size()) {
      by_position.emplace_back(first.outputs[by_position.size()].name, name);
    }
  }
  if (by_name.empty() && by_position.empty()) ThrowInvalid("it has no input that needs a value");
  return by_name.empty() ? by_position : by_name;
}

std::map<std::string, std::string> Feeders(const Graph& first, const Graph& second, const Connections& given) {
  std::map<std::string, std::string> feeders;
  for (const auto& [output, input] : given.empty() ? UsualConnections(first, second) : given) {
    if (FindOutput(first, output) == nullptr) {
      Strings names;
      for (const GraphOutput& each : first.outputs) names.push_back(each.name);
      ThrowInvalid("the first model has no output '{}'; it has: {}", output, Join(names));
    }
    InputNamed(second, input);
    if (!feeders.emplace(input, output).second) ThrowInvalid("input '{}' is connected twice", input);
  }
  return feeders;
}

bool Uses(const Graph& graph, const std::string& domain) {
  bool found = false;
  ForEachNode(graph, [&](const Graph&, const Node& node) { found |= node.op.signature().domain == domain; });
  return found;
}

// Only the default domain's ops have a form that is the same in every version.
void MergeOpsets(Model& first, const Model& second) {
  first.opset = std::max(first.opset, second.opset);
  for (const auto& [domain, version] : second.other_opsets) {
    if (!Uses(second.graph, domain)) continue;
    const auto own = first.other_opsets.find(domain);
    if (own != first.other_opsets.end() && own->second != version && Uses(first.graph, domain)) {
      ThrowUnsupported("the models use versions {} and {} of the domain {}", own->second, version, domain);
    }
    first.other_opsets[domain] = version;
  }
}

// What the second model's named dims are in the joined one. Sharing a name with the first would claim that two sizes
// are equal, which only a tensor that both models have can show.
class DimMap {
 public:
  // `source` words what has the type `given`.
  void Meet(const GraphValue& input, const Abstract& given, const std::string& source) {
    const Abstract& wanted = input.abstract;
    const bool is_known = given.dtype != DType::kUnknown || given.other_type;
    const auto refuse = [&](const std::string& advice) {
      ThrowInvalid("{} is {}, but its input '{}' is {}{}", source, given.type(), input.name, wanted, advice);
    };
    if ((is_known && given.dtype != wanted.dtype) || !Both(given.shape, wanted.shape)) refuse("");
    for (int64_t axis = 0; given.shape.has_rank() && wanted.shape.has_rank() && axis < given.shape.rank(); ++axis) {
      const Dim& dim = given.shape[axis];
      // The second model's constants may hold only for its own size.
      if (wanted.shape[axis].is_static() && !dim.formula().empty()) refuse("; fix that size with --dim");
      const std::string name = wanted.shape[axis].symbol();
      if (name.empty() || (!dim.is_static() && dim.symbol().empty())) continue;
      const Dim& earlier = dims_.try_emplace(name, dim.is_static() ? dim : Dim::Symbol(dim.symbol())).first->second;
      if (!MayBeEqual(earlier, dim)) refuse(Format(", and {} is {} elsewhere", name, earlier));
    }
  }

  void AddOwn(const Model& second, Model& first) {
    const Strings names = DimNames(first.graph);
    Names taken(names.begin(), names.end());
    for (const std::string& name : DimNames(second.graph)) {
      if (!dims_.contains(name)) dims_[name] = Dim::Symbol(Claim(name, taken));
    }
  }

  void CarryBounds(const Model& second, Model& joined) const {
    const Strings names = DimNames(joined.graph);
    for (const auto& [name, bounds] : second.bounds) {
      if (!dims_.contains(name) || std::ranges::count(names, dims_.at(name).symbol()) == 0) continue;
      DimBounds& both = joined.bounds[dims_.at(name).symbol()];
      both = {std::max(both.min, bounds.min), std::min(both.max, bounds.max)};
      if (both.min > both.max) ThrowInvalid("the models' bounds on '{}' exclude each other", dims_.at(name));
    }
  }

  Abstract Applied(Abstract type) const {
    if (!type.shape.has_rank()) return type;
    Dims dims = type.shape.dims();
    for (Dim& dim : dims) {
      if (!dim.is_static()) dim = dims_.contains(dim.symbol()) ? dims_.at(dim.symbol()) : Dim();
    }
    type.shape = std::move(dims);
    return type;
  }

 private:
  std::map<std::string, Dim> dims_;
};

class Joiner {
 public:
  Joiner(Model& first, const Model& second, const Connections& connections)
      : first_(first),
        second_(second),
        graph_(first.graph),
        junction_{Feeders(first.graph, second.graph, connections)},
        twins_(second.graph.value_count(), kNoValue) {}

  Junction Run(const Context& context) && {
    Connect(Folded(graph_, context));
    dims_.AddOwn(second_, first_);
    for (const auto& [input, output] : junction_.feeders) {
      std::erase_if(graph_.outputs, [&](const GraphOutput& each) { return each.name == output; });
    }
    AddInterface();
    AddNodes();
    dims_.CarryBounds(second_, first_);
    return std::move(junction_);
  }

 private:
  void Connect(const Graph& inferred) {
    for (const GraphInput& input : second_.graph.inputs) {
      const GraphValue& value = second_.graph.value(input.value);
      if (const auto feeder = junction_.feeders.find(value.name); feeder != junction_.feeders.end()) {
        const std::string& name = feeder->second;
        dims_.Meet(value, inferred.value(FindOutput(inferred, name)->value).abstract, Format("output '{}'", name));
        twins_[input.value] = FindOutput(graph_, name)->value;
      } else if (const GraphInput* shared = FindInput(graph_, value.name)) {
        if (shared->default_value != input.default_value) {
          ThrowInvalid("both models have an input '{}', with other defaults; freeze the first's with --const",
                       value.name);
        }
        dims_.Meet(value, graph_.value(shared->value).abstract, Format("the first model's input '{}'", value.name));
        twins_[input.value] = shared->value;
      }
    }
  }

  ValueId Twin(ValueId id) {
    if (id == kNoValue || twins_[id] != kNoValue) return id == kNoValue ? id : twins_[id];
    GraphValue value = second_.graph.value(id);
    value.name = Claim(value.name, value_names_);
    value.abstract = value.producer == kNoNode ? dims_.Applied(value.abstract) : Abstract();
    if (value.declared) value.declared = std::make_shared<const Abstract>(dims_.Applied(*value.declared));
    value.producer = kNoNode;
    return twins_[id] = graph_.AddValue(std::move(value));
  }

  // Inputs and outputs keep their names where they can, so an inner value of the first model gives way.
  void AddInterface() {
    Names interface;
    for (const GraphInput& input : graph_.inputs) interface.insert(graph_.value(input.value).name);
    for (const GraphOutput& output : graph_.outputs) interface.insert(output.name);
    const ValueId own_values = graph_.value_count();
    Names added;
    for (const GraphInput& input : second_.graph.inputs) {
      const std::string& name = second_.graph.value(input.value).name;
      if (twins_[input.value] != kNoValue) continue;
      if (!interface.insert(name).second) {
        ThrowInvalid("its input '{0}' has the name of an output that stays; give --connect {0}={0}", name);
      }
      added.insert(name);
      graph_.inputs.push_back({Twin(input.value), input.default_value});
    }
    for (const GraphOutput& output : second_.graph.outputs) {
      added.insert(junction_.outputs[output.name] = Claim(output.name, interface));
    }
    value_names_ = interface;
    for (const GraphValue& value : graph_.values()) value_names_.insert(value.name);
    for (ValueId id = 0; id < own_values; ++id) {
      std::string& name = graph_.value(id).name;
      if (added.contains(name)) name = Claim(Format("{}_1", name), value_names_);
    }
  }

  void AddNodes() {
    Names node_names;
    for (const Node& node : graph_.nodes()) node_names.insert(node.name);
    const ValueId first_added = graph_.value_count();
    for (Node node : second_.graph.nodes()) {
      for (ValueIds* ids : {&node.inputs, &node.captures, &node.outputs}) {
        for (ValueId& id : *ids) id = Twin(id);
      }
      node.name = Claim(node.name, node_names);
      graph_.AddNode(std::move(node));
    }
    for (const GraphOutput& output : second_.graph.outputs) {
      const std::string& name = junction_.outputs.at(output.name);
      const ValueId id = Twin(output.value);
      if (id >= first_added) graph_.value(id).name = name;
      graph_.outputs.push_back({id, name, dims_.Applied(output.declared), output.extras});
    }
  }

  Model& first_;
  const Model& second_;
  Graph& graph_;
  Junction junction_;
  ValueIds twins_;  // By the second model's value.
  DimMap dims_;
  Names value_names_;
};

}  // namespace

Junction Append(Model& first, const Model& second, const Connections& connections, const Context& context) {
  MergeOpsets(first, second);
  first.has_external_data |= second.has_external_data;
  return Joiner(first, second, connections).Run(context);
}

}  // namespace opexpand::inline internal
