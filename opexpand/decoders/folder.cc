#include "opexpand/decoders/folder.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "opexpand/formats/outputs.h"
#include "opexpand/ir/error.h"

namespace opexpand::decoders {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;
constexpr const char* kWeights = "weights";

// Reads little, since most weights are shared already and may not be in memory.
size_t Fingerprint(const Tensor& tensor) {
  constexpr size_t kSampled = 256;
  const std::string_view bytes(tensor.data<char>(), tensor.bytes().size());
  return std::hash<std::string_view>()(bytes.substr(bytes.size() / 2, kSampled)) + bytes.size();
}

Json TensorJson(const std::string& name, const Abstract& type) {
  return {{"name", name}, {"dtype", ToString(type.dtype)}, {"shape", type.shape.sizes()}};
}

Json GraphJson(const Graph& graph, const char* file, int64_t tokens) {
  Json json = {{"file", file}, {"tokens", tokens}, {"inputs", Json::array()}, {"outputs", Json::array()}};
  for (const GraphInput& input : graph.inputs) {
    json["inputs"].push_back(TensorJson(graph.value(input.value).name, graph.value(input.value).abstract));
  }
  for (const GraphOutput& output : graph.outputs) {
    const Abstract& type = graph.value(output.value).abstract;
    json["outputs"].push_back(TensorJson(output.name, type.shape.is_static() ? type : output.declared));
  }
  return json;
}

Json PortJson(const Port& port) {
  constexpr auto kRoles =
      std::to_array<const char*>({"tokens", "positions", "mask", "cache_length", "cache", "state", "given"});
  Json json = {{"name", port.name}, {"role", kRoles.at(static_cast<size_t>(port.role))}};
  if (port.role == Role::kCache) json["axis"] = port.axis;
  if (!port.output.empty()) json["output"] = port.output;
  return json;
}

}  // namespace

void ShareWeights(const Graph& other, Graph& graph) {
  std::unordered_multimap<size_t, const Tensor*> known;
  for (const GraphValue& value : other.values()) {
    if (value.abstract.constant) known.emplace(Fingerprint(value.abstract.constant), &value.abstract.constant);
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    Tensor& tensor = graph.value(id).abstract.constant;
    if (!tensor) continue;
    for (auto [entry, end] = known.equal_range(Fingerprint(tensor)); entry != end; ++entry) {
      const Tensor& twin = *entry->second;
      if (twin.dtype() != tensor.dtype() || twin.bytes().size() != tensor.bytes().size()) continue;
      if (twin.data() != tensor.data() && !std::ranges::equal(twin.bytes(), tensor.bytes())) continue;
      tensor = twin.Reshaped(tensor.sizes());
      break;
    }
  }
}

std::string ManifestOf(const FixedDecoder& decoder, const std::string& target) {
  const auto& [interface, prefill, decode] = decoder;
  Json json = {{"format", kFormat},        {"target", target},         {"length", interface.length},
               {"chunk", interface.chunk}, {"batch", interface.batch}, {"prefills_once", interface.prefills_once},
               {"inputs", Json::array()},  {"results", Json::array()}};
  for (const Port& port : interface.ports) {
    if (TypeOfInput(prefill.graph, port.name) == nullptr && TypeOfInput(decode.graph, port.name) == nullptr) continue;
    json["inputs"].push_back(PortJson(port));
  }
  for (const auto& [name, axis] : interface.results) {
    json["results"].push_back({{"name", name}, {"axis", axis ? Json(*axis) : Json()}});
  }
  json["prefill"] = GraphJson(prefill.graph, kPrefillFile, interface.chunk);
  json["decode"] = GraphJson(decode.graph, kDecodeFile, 1);
  try {
    return json.dump(2) + "\n";
  } catch (const Json::exception&) {
    ThrowUnsupported("{} can't name a tensor whose name is not UTF-8", kManifestFile);
  }
}

Strings AddDecoder(const Model& prefill, const Model& decode, const std::string& manifest, const std::string& folder,
                   FileBatch& files) {
  const fs::path place = folder;
  MakeFolder(folder);
  files.Remove(place / kManifestFile);
  const std::vector<std::pair<std::string, const Model*>> models = {{place / kPrefillFile, &prefill},
                                                                    {place / kDecodeFile, &decode}};
  std::string weights;
  if (prefill.has_external_data) {
    weights = AddModelsWithOneDataFile(models, place / kWeights, files);
  } else {
    for (const auto& [path, model] : models) AddModel(*model, path, files, AtomicFile::Replaces::kLink);
  }
  files.Add(place / kManifestFile, manifest, AtomicFile::Replaces::kLink);
  return UnusedDataFiles(folder, {{kWeights, weights}});
}

}  // namespace opexpand::decoders
