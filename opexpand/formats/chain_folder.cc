#include "opexpand/formats/chain_folder.h"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kManifest = "parts.json";
constexpr int kFormat = 1;

Json TensorJson(const std::string& name, const Abstract& type) {
  Json shape = type.shape.has_rank() ? Json::array() : Json();
  for (const Dim& dim : type.shape.has_rank() ? type.shape.dims() : Dims()) {
    shape.push_back(dim.is_static() ? Json(dim.size()) : dim.symbol().empty() ? Json() : Json(dim.symbol()));
  }
  return {{"name", name}, {"dtype", ToString(type.dtype)}, {"shape", shape}};
}

std::string ManifestOf(const Chain& chain, const std::string& target) {
  Json json = {{"format", kFormat}, {"target", target}, {"inputs", chain.inputs}, {"outputs", chain.outputs}};
  std::map<std::string, size_t> givers;
  for (size_t index = 0; index < chain.parts.size(); ++index) {
    const Graph& graph = chain.parts[index].model.graph;
    Json part = {{"file", PartFile(chain, index)},
                 {"runs_on", chain.parts[index].on_target ? "target" : "cpu"},
                 {"inputs", Json::array()},
                 {"outputs", Json::array()}};
    for (const GraphInput& input : graph.inputs) {
      const GraphValue& value = graph.value(input.value);
      Json& entry = part["inputs"].emplace_back(TensorJson(value.name, value.abstract));
      entry["from"] = givers.contains(value.name) ? Json(givers.at(value.name)) : Json();
      if (input.default_value) entry["has_default"] = true;
    }
    for (const GraphOutput& output : graph.outputs) {
      part["outputs"].push_back(TensorJson(output.name, graph.value(output.value).abstract));
      givers[output.name] = index;
    }
    json["parts"].push_back(std::move(part));
  }
  try {
    return json.dump(2) + "\n";
  } catch (const Json::exception&) {
    ThrowUnsupported("{} can't name a tensor whose name is not UTF-8", kManifest);
  }
}

// To copy or print a value takes a frame of the stack for each level.
bool RefuseDeepNesting(int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
  constexpr int kDeepest = 100;
  if (depth > kDeepest) ThrowInvalid("brackets nest deeper than the limit of {}", kDeepest);
  return true;
}

// Without the models. `files` gets their paths.
Chain ReadManifest(const std::string& folder, Strings& files) {
  const std::string path = fs::path(folder) / kManifest;
  return WithContext([&] { return std::string(path); },
                     [&] {
                       try {
                         const Json json = Json::parse(MappedFile(path).text(), RefuseDeepNesting);
                         if (json.at("format") != kFormat) {
                           ThrowInvalid("it has format {}, not {}", json.at("format").dump(), kFormat);
                         }
                         Chain chain = {json.at("inputs").get<Strings>(), json.at("outputs").get<Strings>()};
                         for (const Json& part : json.at("parts")) {
                           const fs::path file = part.at("file").get<std::string>();
                           if (file != file.filename()) ThrowInvalid("'{}' is not in its folder", file.string());
                           files.push_back(folder / file);
                           chain.parts.push_back({.on_target = part.at("runs_on") == "target"});
                         }
                         return chain;
                       } catch (const Json::exception& error) {
                         ThrowInvalid("{}", error.what());
                       }
                     });
}

// The parts of an earlier chain, as far as they have the names that it was written with.
Strings OldParts(const std::string& folder) {
  if (!IsChainFolder(folder)) return {};
  Strings files;
  const Chain old = ReadManifest(folder, files);
  Strings own;
  for (size_t index = 0; index < files.size(); ++index) {
    if (fs::path(files[index]).filename() == PartFile(old, index)) own.push_back(files[index]);
  }
  return own;
}

}  // namespace

std::string PartFile(const Chain& chain, size_t index) {
  return Format("{}-{}.onnx", index, chain.parts[index].on_target ? "target" : "cpu");
}

Strings FilesReplacedBy(const Chain& chain, const std::string& folder) {
  Strings files = OldParts(folder);
  files.push_back(fs::path(folder) / kManifest);
  for (size_t index = 0; index < chain.parts.size(); ++index) {
    files.push_back(fs::path(folder) / PartFile(chain, index));
  }
  return files;
}

Strings AddChain(const Chain& chain, const std::string& target, const std::string& folder, FileBatch& files) {
  const Strings old = OldParts(folder);
  const std::string text = ManifestOf(chain, target);
  MakeFolder(folder);
  files.Remove(fs::path(folder) / kManifest);
  std::map<std::string, std::string> data_files;
  for (size_t index = 0; index < chain.parts.size(); ++index) {
    const std::string name = PartFile(chain, index);
    data_files[name] = AddModel(chain.parts[index].model, fs::path(folder) / name, files, AtomicFile::Replaces::kLink);
  }
  for (const std::string& file : old) {
    if (data_files.try_emplace(fs::path(file).filename()).second) files.Remove(file);
  }
  files.Add(fs::path(folder) / kManifest, text, AtomicFile::Replaces::kLink);
  return UnusedDataFiles(folder, data_files);
}

void WriteChain(const Chain& chain, const std::string& target, const std::string& folder) {
  FileBatch::Write([&](FileBatch& files) { AddChain(chain, target, folder, files); });
}

bool IsChainFolder(const std::string& path) {
  std::error_code error;
  return !path.empty() && fs::exists(fs::path(path) / kManifest, error);
}

Chain ReadChain(const std::string& folder, const OpRegistry& ops) {
  Strings files;
  Chain chain = ReadManifest(folder, files);
  for (size_t index = 0; index < files.size(); ++index) chain.parts[index].model = ReadModel(files[index], ops);
  return chain;
}

}  // namespace opexpand::inline internal
