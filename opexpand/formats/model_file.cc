#include "opexpand/formats/model_file.h"

#include <cstdio>
#include <utility>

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

bool NeedsDataFile(const std::vector<PendingTensor>& tensors, size_t other_bytes) {
  size_t size = other_bytes;
  for (const PendingTensor& pending : tensors) {
    if (WasExternal(pending.tensor)) return true;
    size += pending.tensor.bytes().size();
  }
  return !tensors.empty() && size > kLargestMessage;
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
  ModelEncoder encoder;
  std::vector<PendingTensor> tensors = ModelToProto(model, WriteFor::kRuntime, written.proto(), &encoder);
  AtomicFile file(path);
  const bool external = NeedsDataFile(tensors, encoder.size() + written.proto().ByteSizeLong());
  const std::string new_data = external ? WriteDataFile(std::exchange(tensors, {}), path) : "";
  try {
    encoder.Write(written.proto(), tensors, file);
    file.Commit();
  } catch (...) {
    if (!new_data.empty()) std::remove(new_data.c_str());
    throw;
  }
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
