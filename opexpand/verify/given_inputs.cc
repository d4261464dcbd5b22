// Reads the user's inputs and outputs from folders in ONNX's test layout, and checks them against a model.
#include <algorithm>
#include <filesystem>

#include "opexpand/executor/inputs.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/error.h"
#include "opexpand/verify/compare.h"
#include "opexpand/verify/inputs.h"

namespace opexpand {
namespace {

Feeds ReadNumbered(const std::filesystem::path& folder, std::string_view prefix, const Strings& names,
                   const Strings& by_position) {
  Feeds tensors;
  for (size_t index = 0;; ++index) {
    const std::string path = folder / Format("{}_{}.pb", prefix, index);
    if (!std::filesystem::exists(path)) return tensors;
    auto [name, tensor] = ReadTensor(path);
    if (std::ranges::count(names, name) == 0) {
      if (index >= by_position.size()) ThrowInvalid("{}: the model has only {} {}s", path, by_position.size(), prefix);
      name = by_position[index];
    }
    if (!tensors.emplace(name, std::move(tensor)).second) {
      ThrowInvalid("{}: {} '{}' is given twice", path, prefix, name);
    }
  }
}

}  // namespace

Feeds ReadInputs(const Graph& graph, const std::string& folder) {
  if (!std::filesystem::is_directory(folder)) ThrowInvalid("{}: no such folder", folder);
  Strings names;
  Strings required;
  for (const GraphInput& input : graph.inputs) {
    names.push_back(graph.value(input.value).name);
    if (!input.default_value) required.push_back(names.back());
  }
  Feeds inputs = ReadNumbered(folder, "input", names, required);
  for (const std::string& name : required) {
    if (!inputs.contains(name)) ThrowInvalid("{}: no input_N.pb holds input '{}'", folder, name);
  }
  return inputs;
}

std::vector<Sample> ReadSamples(const Graph& graph, const std::string& folder) {
  Strings outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(output.name);
  std::vector<Sample> samples;
  const auto read = [&](const std::string& set) {
    samples.push_back({set, ReadInputs(graph, set), ReadNumbered(set, "output", outputs, outputs)});
  };
  const auto next_set = [&] { return std::filesystem::path(folder) / Format("test_data_set_{}", samples.size()); };
  while (std::filesystem::is_directory(next_set())) read(next_set());
  if (samples.empty()) read(folder);
  return samples;
}

Feeds InputsFor(const Graph& graph, const Feeds& tensors) {
  Feeds taken;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (const auto given = tensors.find(value.name); given != tensors.end()) taken[value.name] = Converted(given->second, value.abstract.dtype);
  }
  return taken;
}

void CheckInputs(const Model& model, Feeds inputs) {
  const Graph& graph = model.graph;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (value.abstract.other_type) return;  // Only ONNX Runtime can judge such a model's inputs.
    const auto given = inputs.find(value.name);
    if (given != inputs.end() && IsFloat(given->second.dtype()) == IsFloat(value.abstract.dtype)) {
      given->second = Converted(given->second, value.abstract.dtype);
    }
  }
  Frame frame(graph.value_count());
  InputBinder(model).Bind(inputs, graph, frame);
}

}  // namespace opexpand
