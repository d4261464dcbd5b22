#include "opexpand/verify/interface_check.h"

#include <set>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

using InputsByName = std::map<std::string_view, const GraphInput*>;

InputsByName InputsOf(const Graph& graph) {
  InputsByName inputs;
  for (const GraphInput& input : graph.inputs) inputs[graph.value(input.value).name] = &input;
  return inputs;
}

Strings SharedInputs(const Graph& graph, const InputsByName& other) {
  Strings names;
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.value(input.value).name;
    if (!input.default_value && other.contains(name) && !other.at(name)->default_value) names.push_back(name);
  }
  return names;
}

}  // namespace

Strings OutputNames(const Graph& graph) {
  Strings names;
  for (const GraphOutput& output : graph.outputs) names.push_back(output.name);
  return names;
}

Strings CheckCorrespondence(const Graph& original, const Graph& rewritten, const Feeds& frozen) {
  const InputsByName taken = InputsOf(rewritten);
  for (const auto& [name, input] : InputsOf(original)) {
    if (!input->default_value && !frozen.contains(name) && !taken.contains(name)) {
      ThrowInvalid(
          "the original takes input '{}', but the rewritten model does not; a frozen or cut input needs rewrite "
          "--verify",
          name);
    }
  }
  std::set<std::string_view> wanted;
  for (const GraphOutput& output : original.outputs) wanted.insert(output.name);
  std::set<std::string_view> missing = wanted;
  for (const GraphOutput& output : rewritten.outputs) {
    if (!wanted.contains(output.name)) {
      ThrowInvalid("the rewritten model has output '{}', but the original has: {}", output.name,
                   Join(OutputNames(original)));
    }
    missing.erase(output.name);
  }
  if (!missing.empty()) {
    ThrowInvalid("the original has output '{}', but the rewritten model does not", *missing.begin());
  }
  Strings faults;
  const auto compare = [&](std::string_view kind, const Strings& before, const Strings& after) {
    if (before != after) {
      faults.push_back(Format("The {} are in another order: {}, and not {}", kind, Join(after), Join(before)));
    }
  };
  compare("inputs", SharedInputs(original, taken), SharedInputs(rewritten, InputsOf(original)));
  compare("outputs", OutputNames(original), OutputNames(rewritten));
  return faults;
}

Graph WithShapesOf(Graph original, const Graph& rewritten) {
  const InputsByName twins = InputsOf(rewritten);
  for (const GraphInput& input : original.inputs) {
    GraphValue& value = original.value(input.value);
    if (twins.contains(value.name)) value.abstract.shape = rewritten.value(twins.at(value.name)->value).abstract.shape;
  }
  return original;
}

Model WithInputsOf(Model original, const Model& rewritten) {
  for (const auto& [name, bounds] : rewritten.bounds) original.bounds[name] = bounds;
  const InputsByName twins = InputsOf(original.graph);
  for (const GraphInput& input : rewritten.graph.inputs) {
    const GraphValue& value = rewritten.graph.value(input.value);
    if (const auto twin = twins.find(value.name); twin != twins.end()) {
      original.graph.value(twin->second->value).abstract = value.abstract;
      original.graph.value(twin->second->value).declared = value.declared;
    } else if (!input.default_value) {
      ThrowInvalid("the rewritten model takes input '{}', but the original does not", value.name);
    }
  }
  return original;
}

}  // namespace opexpand::inline internal
