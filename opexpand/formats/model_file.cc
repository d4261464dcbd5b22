#include "opexpand/formats/model_file.h"

#include <algorithm>
#include <cstdio>

#include "opexpand/formats/data_file.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_reader.h"
#include "opexpand/formats/model_writer.h"
#include "opexpand/formats/parse.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/formats/text_printer.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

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

void Embed(const std::vector<PendingTensor>& tensors) {
  for (const auto& [proto, tensor] : tensors) WriteTensorProto(tensor, *proto);
}

bool NeedsDataFile(const std::vector<PendingTensor>& tensors, const onnx::ModelProto& rest) {
  if (tensors.empty()) return false;
  size_t size = rest.ByteSizeLong();
  for (const PendingTensor& pending : tensors) {
    if (WasExternal(pending.tensor)) return true;
    size += pending.tensor.bytes().size();
  }
  return size > kLargestMessage;
}

void WriteBinary(const onnx::ModelProto& proto, AtomicFile& file) {
  const size_t size = proto.ByteSizeLong();
  if (size > kLargestMessage) ThrowUnsupported("the model takes {} bytes beside its weights; ONNX allows 2 GiB", size);
  const auto bytes = std::make_unique_for_overwrite<uint8_t[]>(size);
  file.Write(std::as_bytes(std::span(bytes.get(), proto.SerializeWithCachedSizesToArray(bytes.get()))));
  file.Commit();
}

}  // namespace

Model ReadModel(const std::string& path, const OpRegistry& ops) {
  const auto read = [&] {
    ArenaModel model;
    ParseModelFile(path, model.proto());
    return ModelFromProto(model.proto(), ops, path);
  };
  return WithContext([&] { return path; }, read);
}

Model ParseModelText(std::string_view text, const OpRegistry& ops) {
  ArenaModel model;
  ParseText(text, model.proto());
  return ModelFromProto(model.proto(), ops, "");
}

void WriteModel(const Model& model, const std::string& path) {
  if (IsTextFile(path)) return WriteWholeFile(path, ModelText(model));
  ArenaModel written;
  const std::vector<PendingTensor> tensors = ModelToProto(model, WriteFor::kRuntime, written.proto());
  AtomicFile file(path);
  if (!NeedsDataFile(tensors, written.proto())) {
    Embed(tensors);
    return WriteBinary(written.proto(), file);
  }
  const std::string new_data = WriteDataFile(tensors, path);
  try {
    WriteBinary(written.proto(), file);
  } catch (...) {
    if (!new_data.empty()) std::remove(new_data.c_str());
    throw;
  }
}

std::string ModelText(const Model& model, bool whole) {
  ArenaModel written;
  const auto tensors = ModelToProto(model, whole ? WriteFor::kRuntime : WriteFor::kDisplay, written.proto());
  if (whole) Embed(tensors);
  return PrintText(written.proto(), !whole);
}

}  // namespace opexpand
