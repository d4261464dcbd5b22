#include "opexpand/formats/model_file.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "opexpand/formats/data_file.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_reader.h"
#include "opexpand/formats/model_writer.h"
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
  for (const PendingTensor& pending : tensors) {
    if (DataFileOf(pending.tensor) != nullptr) return true;
    size += pending.tensor.bytes().size();
  }
  return !tensors.empty() && size > kLargestMessage;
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

void WriteBinary(const Model& model, WriteFor purpose, const std::string& path) {
  ArenaModel written;
  ModelEncoder encoder;
  std::vector<PendingTensor> tensors = ModelToProto(model, purpose, written.proto(), &encoder);
  const bool external = NeedsDataFile(tensors, encoder.size() + written.proto().ByteSizeLong());
  AtomicFile file(path, external ? ReplacedBesideData(path) : AtomicFile::Replaces::kTarget);
  const std::unique_ptr<AtomicFile> data = external ? WriteDataFile(std::exchange(tensors, {}), path) : nullptr;
  encoder.Write(written.proto(), tensors, [&](std::string_view part) { file.Write(part); });
  if (data) data->Commit();
  try {
    file.Commit();
  } catch (...) {
    if (data) std::remove(data->path().c_str());
    throw;
  }
}

}  // namespace

bool HasDataAt(const Graph& graph, const std::string& path) {
  const MappedFile* last = nullptr;
  const auto is_there = [&](const Tensor& tensor) {
    const MappedFile* file = DataFileOf(tensor);
    return file != nullptr && std::exchange(last, file) != file && file->IsAt(path);
  };
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>(); tensor != nullptr && is_there(*tensor)) return true;
      if (const auto* body = attribute.As<Subgraph>(); body != nullptr && HasDataAt(**body, path)) return true;
    }
  }
  return std::ranges::any_of(graph.inputs, is_there, &GraphInput::default_value) ||
         std::ranges::any_of(graph.values(),
                             [&](const GraphValue& value) { return is_there(value.abstract.constant); });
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

void WriteModel(const Model& model, const std::string& path) {
  if (IsTextFile(path)) return WriteWholeFile(path, ModelText(model));
  WriteBinary(model, WriteFor::kRuntime, path);
}

void WriteSnapshot(const Model& model, const std::string& path) { WriteBinary(model, WriteFor::kSnapshot, path); }

std::string ModelBytes(const Model& model) {
  ArenaModel written;
  ModelEncoder encoder;
  const std::vector<PendingTensor> tensors = ModelToProto(model, WriteFor::kRuntime, written.proto(), &encoder);
  std::string bytes;
  encoder.Write(written.proto(), tensors, [&](std::string_view part) { bytes += part; });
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
  return PrintText(written.proto(), !whole);
}

}  // namespace opexpand
