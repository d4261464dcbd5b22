// Reads the user's inputs and outputs from folders in ONNX's test layout, and checks them against a model.
#include "opexpand/measure/given_inputs.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "opexpand/executor/inputs.h"
#include "opexpand/formats/counts.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/npz.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/error.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/photos.h"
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
class NamedSample {
 public:
  NamedSample(const Graph& graph, const std::string& label) : sample_{.label = label} {
    for (const GraphInput& input : graph.inputs) {
      inputs_.insert(graph.value(input.value).name);
      if (!input.default_value) required_.push_back(graph.value(input.value).name);
    }
    for (const GraphOutput& output : graph.outputs) outputs_.insert(output.name);
  }

  // One that is neither an input nor an output is not read, so it may hold anything.
  void Add(std::string name, const std::function<Tensor()>& read) {
    if (!inputs_.contains(name) && (name.starts_with("arr_") || name.starts_with("input_"))) {
      const size_t index = ParseCount<size_t>(name.substr(name.find('_') + 1)).value_or(required_.size());
      if (index < required_.size()) name = required_[index];
    }
    if (!inputs_.contains(name) && !outputs_.contains(name)) {
      others_.push_back(name);
    } else if (!(inputs_.contains(name) ? sample_.inputs : sample_.expected).emplace(name, read()).second) {
      ThrowInvalid("'{}' is given twice", name);
    }
  }

  // Its label names the arrays that were left out, since one may be misspelt.
  Sample Finish() && {
    constexpr size_t kMostNamed = 8;
    if (others_.size() > kMostNamed) {
      others_.resize(kMostNamed);
      others_.back() = "...";
    }
    for (const std::string& name : required_) {
      if (sample_.inputs.contains(name)) continue;
      ThrowInvalid("{}: lacks input '{}'{}", sample_.label, name, others_.empty() ? "" : "; it has " + Join(others_));
    }
    if (!others_.empty()) sample_.label += Format(" (without {})", Join(others_));
    return std::move(sample_);
  }

 private:
  Sample sample_;
  std::set<std::string> inputs_;
  std::set<std::string> outputs_;
  Strings required_;
  Strings others_;
};

bool MayBecome(DType given, DType wanted) {
  return IsCompute(given) && IsCompute(wanted) &&
         (given == DType::kInt64 || (IsFloat(given) && IsFloat(wanted)) || (IsInteger(given) && IsInteger(wanted)));
}

// Returns false if the path is neither one of NumPy's files nor a folder with such.
bool ForEachNumPySample(const Graph& graph, const std::filesystem::path& path, const SampleVisitor& visit) {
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
  bool has_archive = false;
  std::vector<std::filesystem::path> arrays;
  for (const std::filesystem::path& file : files) {
    if (HasExtension(file.string(), ".npy")) arrays.push_back(file);
    if (!HasExtension(file.string(), ".npz")) continue;
    NamedSample sample(graph, file);
    ForEachInNpz(file, [&](const std::string& name, const auto& open) {
      sample.Add(name, [&] { return open().ReadElements(); });
    });
    visit(std::move(sample).Finish());
    has_archive = true;
  }
  const auto is_named = [&](const std::filesystem::path& array) {
    const auto has_its_name = [&](const GraphInput& input) { return graph.value(input.value).name == array.stem(); };
    return std::ranges::any_of(graph.inputs, has_its_name);
  };
  // For a model of one input, files of any other names are a sample each.
  if (std::ranges::count(graph.inputs, Tensor(), &GraphInput::default_value) == 1 &&
      std::ranges::none_of(arrays, is_named)) {
    for (const std::filesystem::path& array : arrays) {
      NamedSample sample(graph, array.filename());
      sample.Add("arr_0", [&] { return ReadTensor(array).tensor; });
      visit(std::move(sample).Finish());
    }
  } else if (!arrays.empty()) {
    NamedSample sample(graph, path);
    for (const std::filesystem::path& array : arrays) {
      sample.Add(array.stem(), [&] { return ReadTensor(array).tensor; });
    }
    visit(std::move(sample).Finish());
  }
  return has_archive || !arrays.empty();
}

}  // namespace

Tensor internal::AsInput(const Tensor& tensor, const GraphValue& input) {
  const DType wanted = input.abstract.dtype;
  if (tensor.dtype() == wanted || !MayBecome(tensor.dtype(), wanted)) return tensor;
  Tensor converted = Converted(tensor, wanted);
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    const double before = tensor.DoubleAt(i);
    const double after = converted.DoubleAt(i);
    if (IsFloat(tensor.dtype()) ? std::isinf(after) != std::isinf(before)
                                : after != before || converted.IntAt(i) != tensor.IntAt(i)) {
      ThrowInvalid("input '{}' is {}, which can't hold the value {}", input.name, wanted, before);
    }
  }
  return converted;
}

Sample internal::ReadOneSample(const Graph& graph, const std::string& folder) {
  std::vector<Sample> samples;
  const SampleVisitor keep = [&](Sample sample) { samples.push_back(std::move(sample)); };
  if (ForEachNumPySample(graph, folder, keep) || ForEachPhotoSample(graph, folder, keep)) {
    if (samples.size() > 1) ThrowInvalid("{}: has {} samples, but a run takes one", folder, samples.size());
    return std::move(samples[0]);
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
  return {folder, std::move(inputs)};
}

Feeds ReadInputs(const Graph& graph, const std::string& folder) { return ReadOneSample(graph, folder).inputs; }

void internal::ForEachSample(const Graph& graph, const std::string& folder, const SampleVisitor& visit) {
  if (ForEachNumPySample(graph, folder, visit) || ForEachPhotoSample(graph, folder, visit)) return;
  Strings outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(output.name);
  const auto read = [&](const std::string& set) {
    visit({set, ReadInputs(graph, set), ReadNumbered(set, "output", outputs, outputs)});
  };
  size_t count = 0;
  const auto next_set = [&] { return std::filesystem::path(folder) / Format("test_data_set_{}", count); };
  for (; std::filesystem::is_directory(next_set()); ++count) read(next_set());
  if (count == 0) read(folder);
}

std::vector<Sample> ReadSamples(const Graph& graph, const std::string& folder) {
  std::vector<Sample> samples;
  ForEachSample(graph, folder, [&](Sample sample) { samples.push_back(std::move(sample)); });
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
    if (given != inputs.end() &&
        (given->second.dtype() == DType::kInt64 || IsFloat(given->second.dtype()) == IsFloat(value.abstract.dtype))) {
      given->second = Converted(given->second, value.abstract.dtype);
    }
  }
  Frame frame(graph.value_count());
  InputBinder(model).Bind(inputs, graph, frame);
}

}  // namespace opexpand
