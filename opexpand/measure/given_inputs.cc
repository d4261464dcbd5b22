// Reads the user's inputs and outputs from folders in ONNX's test layout, and checks them against a model.
#include <algorithm>
#include <filesystem>
#include <set>

#include "opexpand/executor/inputs.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/error.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/samples.h"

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

// Arrays go by name. NumPy calls those that were saved without one arr_0, arr_1 and so on.
Sample NamedSample(const Graph& graph, const std::string& label, std::vector<NamedTensor> arrays) {
  Strings inputs;
  Strings required;
  for (const GraphInput& input : graph.inputs) {
    inputs.push_back(graph.value(input.value).name);
    if (!input.default_value) required.push_back(inputs.back());
  }
  Sample sample = {.label = label};
  for (auto& [name, tensor] : arrays) {
    for (size_t i = 0; i < required.size() && std::ranges::count(inputs, name) == 0; ++i) {
      if (name == Format("arr_{}", i) || name == Format("input_{}", i)) name = required[i];
    }
    const bool is_input = std::ranges::count(inputs, name) > 0;
    if (!is_input && std::ranges::count(graph.outputs, name, &GraphOutput::name) == 0) {
      ThrowInvalid("{}: the model has no input or output '{}'{}", label, name, DidYouMean(name, inputs));
    }
    if (!(is_input ? sample.inputs : sample.expected).emplace(name, std::move(tensor)).second) {
      ThrowInvalid("{}: '{}' is given twice", label, name);
    }
  }
  for (const std::string& name : required) {
    if (!sample.inputs.contains(name)) ThrowInvalid("{}: lacks input '{}'", label, name);
  }
  return sample;
}

// None if the path is neither one of NumPy's files nor a folder with such.
std::vector<Sample> NumPySamples(const Graph& graph, const std::filesystem::path& path) {
  std::set<std::filesystem::path> files;
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    files.insert(path);
  } else if (!std::filesystem::exists(path / "input_0.pb", error) &&
             !std::filesystem::exists(path / "test_data_set_0", error)) {
    for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
      const bool is_macos_metadata = entry.path().filename().string().starts_with("._");
      if (!is_macos_metadata) files.insert(entry.path());
    }
  }
  std::vector<Sample> samples;
  std::vector<NamedTensor> arrays;
  for (const std::filesystem::path& file : files) {
    if (HasExtension(file.string(), ".npz")) samples.push_back(NamedSample(graph, file, ReadNpz(file)));
    if (HasExtension(file.string(), ".npy")) arrays.push_back({file.stem(), ReadTensor(file).tensor});
  }
  const auto is_named = [&](const NamedTensor& array) {
    const auto has_its_name = [&](const GraphInput& input) { return graph.value(input.value).name == array.name; };
    return std::ranges::any_of(graph.inputs, has_its_name);
  };
  // For a model of one input, files of any other names are a sample each.
  if (std::ranges::count(graph.inputs, Tensor(), &GraphInput::default_value) == 1 &&
      std::ranges::none_of(arrays, is_named)) {
    for (const NamedTensor& array : arrays) {
      samples.push_back(NamedSample(graph, array.name + ".npy", {{"arr_0", array.tensor}}));
    }
  } else if (!arrays.empty()) {
    samples.push_back(NamedSample(graph, path, std::move(arrays)));
  }
  return samples;
}

}  // namespace

Feeds ReadInputs(const Graph& graph, const std::string& folder) {
  if (std::vector<Sample> samples = NumPySamples(graph, folder); !samples.empty()) {
    if (samples.size() > 1) ThrowInvalid("{}: has {} samples, but a run takes one", folder, samples.size());
    return std::move(samples[0].inputs);
  }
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
  std::vector<Sample> samples = NumPySamples(graph, folder);
  if (!samples.empty()) return samples;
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
    if (const auto given = tensors.find(value.name); given != tensors.end()) {
      taken[value.name] = Converted(given->second, value.abstract.dtype);
    }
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
