#include "opexpand/formats/model_file.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <iterator>
#include <set>
#include <utility>

#include "opexpand/formats/data_file.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_reader.h"
#include "opexpand/formats/model_writer.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/formats/parse.h"
#include "opexpand/formats/runtime_model.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/formats/text_printer.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

namespace fs = std::filesystem;

// A message whose parts are allocated, and freed, in bulk.
class ArenaModel {
 public:
  ArenaModel() : arena_(Options()), proto_(google::protobuf::Arena::Create<onnx::ModelProto>(&arena_)) {}
  onnx::ModelProto& proto() { return *proto_; }

 private:
  static google::protobuf::ArenaOptions Options() {
    google::protobuf::ArenaOptions options;
    options.max_block_size = size_t{4} << 20;
    return options;
  }

  google::protobuf::Arena arena_;
  onnx::ModelProto* proto_;
};

class LentFile : public MappedFile {
 public:
  using MappedFile::MappedFile;
  bool IsLent() const override { return true; }
};

bool NeedsDataFile(const std::vector<PendingTensor>& tensors, size_t other_bytes) {
  size_t size = other_bytes;
  for (const PendingTensor& pending : tensors) size += pending.tensor.bytes().size();
  return size > kLargestMessage;
}

// Or else a model that was exported anew meanwhile would have lent its weights to this one.
void RequireUnchanged(const std::vector<PendingTensor>& tensors) {
  std::set<const MappedFile*> checked = {nullptr};
  for (const PendingTensor& pending : tensors) {
    if (const MappedFile* file = DataFileOf(pending.tensor); checked.insert(file).second) file->RequireUnchanged();
  }
}

// Data is sought beside the name that a model is opened by. So a link into another folder, as in a Hugging Face cache,
// gives way to the new model, and its target stays as it was.
AtomicFile::Replaces ReplacedBesideData(const std::string& path) {
  std::error_code error;
  const fs::path folder = fs::canonical(fs::path(path).replace_filename("."), error);
  if (folder == "/dev" || fs::is_other(path, error)) {
    ThrowInvalid("can't write {}: a model with external data must be a regular file", path);
  }
  return fs::canonical(path, error).parent_path() == folder ? AtomicFile::Replaces::kTarget
                                                            : AtomicFile::Replaces::kLink;
}

std::string AddBinary(const Model& model, WriteFor purpose, const std::string& path, FileBatch& files,
                      AtomicFile::Replaces replaces) {
  ArenaModel written;
  ModelEncoder encoder;
  const std::vector<PendingTensor> tensors = ModelToProto(model, purpose, written.proto(), &encoder);
  const bool external = !tensors.empty() && (model.has_external_data ||
                                             NeedsDataFile(tensors, encoder.size() + written.proto().ByteSizeLong()));
  if (external && ReplacedBesideData(path) == AtomicFile::Replaces::kLink) replaces = AtomicFile::Replaces::kLink;
  auto file = std::make_unique<AtomicFile>(path, replaces);
  std::string data_file = external ? AddDataFile(tensors, path, files) : "";
  encoder.Write(written.proto(), external ? std::vector<PendingTensor>() : tensors,
                [&](std::string_view part) { file->Write(part); });
  RequireUnchanged(tensors);
  files.Add(std::move(file));
  return data_file;
}

}  // namespace

std::set<const MappedFile*> internal::DataFilesOf(const Graph& graph) {
  std::set<const MappedFile*> files;
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>()) files.insert(DataFileOf(*tensor));
      if (const auto* body = attribute.As<Subgraph>()) files.merge(DataFilesOf(**body));
    }
  }
  for (const GraphInput& input : graph.inputs) files.insert(DataFileOf(input.default_value));
  for (const GraphValue& value : graph.values()) files.insert(DataFileOf(value.abstract.constant));
  files.erase(nullptr);
  return files;
}

Model ReadModel(const std::string& path, const OpRegistry& ops) {
  const auto read = [&] {
    ArenaModel model;
    ParseModelFile(path, model.proto());
    return ModelFromProto(model.proto(), ops, path);
  };
  return WithContext([&] { return path; }, read);
}

Model ReadModelInPlace(const std::string& path, const OpRegistry& ops) {
  const auto read = [&]() -> std::optional<Model> {
    const auto file = std::make_shared<const LentFile>(path);
    constexpr size_t kWorthwhile = size_t{1} << 20;
    if (IsTextFile(path) || file->bytes().size() < kWorthwhile || file->bytes().size() > kLargestMessage) {
      return std::nullopt;
    }
    ArenaModel model;
    SkimModelBytes(file->text(), model.proto());
    file->Release(file->bytes());
    return ModelFromProto(model.proto(), ops, path, file);
  };
  std::optional<Model> model = WithContext([&] { return path; }, read);
  return model ? *std::move(model) : ReadModel(path, ops);
}

Model ParseModelText(std::string_view text, const OpRegistry& ops) {
  ArenaModel model;
  ParseText(text, model.proto());
  return ModelFromProto(model.proto(), ops, "");
}

Model ParseModelBytes(std::string_view bytes, const OpRegistry& ops) {
  ArenaModel model;
  ParseBytes(bytes, model.proto());
  return ModelFromProto(model.proto(), ops, "");
}

std::string internal::AddModel(const Model& model, const std::string& path, FileBatch& files,
                               AtomicFile::Replaces replaces) {
  if (!IsTextFile(path)) return AddBinary(model, WriteFor::kRuntime, path, files, replaces);
  files.Add(path, ModelText(model), replaces);
  return "";
}

std::string internal::AddModelsWithOneDataFile(const std::vector<std::pair<std::string, const Model*>>& models,
                                               const std::string& data_stem, FileBatch& files) {
  std::deque<std::pair<ArenaModel, ModelEncoder>> written(models.size());
  std::vector<PendingTensor> tensors;
  for (size_t index = 0; index < models.size(); ++index) {
    auto& [message, encoder] = written[index];
    std::ranges::move(ModelToProto(*models[index].second, WriteFor::kRuntime, message.proto(), &encoder),
                      std::back_inserter(tensors));
  }
  std::string data_file = tensors.empty() ? "" : AddDataFile(tensors, data_stem, files);
  RequireUnchanged(tensors);
  for (size_t index = 0; index < models.size(); ++index) {
    auto file = std::make_unique<AtomicFile>(models[index].first, AtomicFile::Replaces::kLink);
    written[index].second.Write(written[index].first.proto(), {}, [&](std::string_view part) { file->Write(part); });
    files.Add(std::move(file));
  }
  return data_file;
}

void WriteModel(const Model& model, const std::string& path) {
  FileBatch::Write([&](FileBatch& files) { AddModel(model, path, files); });
}

void WriteSnapshot(const Model& model, const std::string& path) {
  FileBatch::Write(
      [&](FileBatch& files) { AddBinary(model, WriteFor::kSnapshot, path, files, AtomicFile::Replaces::kTarget); });
}

std::string ModelBytes(const Model& model) {
  ArenaModel written;
  ModelEncoder encoder;
  const std::vector<PendingTensor> tensors = ModelToProto(model, WriteFor::kRuntime, written.proto(), &encoder);
  std::string bytes;
  encoder.Write(written.proto(), tensors, [&](std::string_view part) { bytes += part; });
  RequireUnchanged(tensors);
  return bytes;
}

int64_t WrittenSize(const Model& model) {
  ArenaModel written;
  ModelEncoder encoder;
  size_t size = 0;
  for (const PendingTensor& pending : ModelToProto(model, WriteFor::kSnapshot, written.proto(), &encoder)) {
    size += pending.tensor.bytes().size();
  }
  return static_cast<int64_t>(size + encoder.size() + written.proto().ByteSizeLong());
}

std::string ModelText(const Model& model, bool whole) {
  ArenaModel written;
  const auto tensors = ModelToProto(model, whole ? WriteFor::kRuntime : WriteFor::kDisplay, written.proto());
  for (const auto& [proto, tensor] : tensors) {
    if (whole) WriteTensorProto(tensor, *proto);
  }
  RequireUnchanged(tensors);
  return PrintText(written.proto(), !whole);
}

}  // namespace opexpand
