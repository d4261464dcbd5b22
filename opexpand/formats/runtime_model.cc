#include "opexpand/formats/runtime_model.h"

#include <algorithm>
#include <filesystem>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_encoder.h"
#include "opexpand/formats/parse.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/model.h"
#include "opexpand/ops/newer_forms.h"
#include "opexpand/opsets/canonical.h"

namespace opexpand::inline internal {
namespace {

using google::protobuf::internal::WireFormatLite;

enum class Message { kOther, kModel, kFunction, kGraph, kNode, kAttribute, kTensor };

// Of the fields that may lead to a large tensor.
Message MessageAt(Message outer, int field) {
  using enum Message;
  constexpr std::tuple<Message, int, Message> kFields[] = {
      {kModel, onnx::ModelProto::kGraphFieldNumber, kGraph},
      {kModel, onnx::ModelProto::kFunctionsFieldNumber, kFunction},
      {kFunction, onnx::FunctionProto::kNodeFieldNumber, kNode},
      {kGraph, onnx::GraphProto::kNodeFieldNumber, kNode},
      {kGraph, onnx::GraphProto::kInitializerFieldNumber, kTensor},
      {kNode, onnx::NodeProto::kAttributeFieldNumber, kAttribute},
      {kAttribute, onnx::AttributeProto::kTFieldNumber, kTensor},
      {kAttribute, onnx::AttributeProto::kGFieldNumber, kGraph},
  };
  for (const auto& [owner, number, inner] : kFields) {
    if (owner == outer && number == field) return inner;
  }
  return kOther;
}

// Copies encoded messages, but for the raw data of large tensors.
class Skimmer {
 public:
  Skimmer(std::string_view file, std::string name) : file_(file), name_(std::move(name)) {}

  std::string Skim(std::string_view bytes, Message kind, int depth = 0) const {
    // Runtimes read sizes and axes only from the message.
    constexpr uint32_t kLarge = 64 << 10;
    constexpr int kDeepest = 100;
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                 static_cast<int>(bytes.size()));
    std::string kept;
    std::string_view raw_data;
    for (int start = 0; const uint32_t tag = input.ReadTag(); start = input.CurrentPosition()) {
      uint32_t length = 0;
      const bool delimited = WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
      if (!(delimited ? input.ReadVarint32(&length) && input.Skip(static_cast<int>(length))
                      : WireFormatLite::SkipField(&input, tag))) {
        return std::string(bytes);  // The parser says what is wrong.
      }
      const int field = WireFormatLite::GetTagFieldNumber(tag);
      const std::string_view contents = bytes.substr(input.CurrentPosition() - length, length);
      if (length >= kLarge && kind == Message::kTensor && field == onnx::TensorProto::kRawDataFieldNumber) {
        raw_data = contents;
      } else if (length >= kLarge && depth < kDeepest && MessageAt(kind, field) != Message::kOther) {
        const std::string inner = Skim(contents, MessageAt(kind, field), depth + 1);
        AppendHeader(field, inner.size(), kept);
        kept += inner;
      } else {
        kept += bytes.substr(start, input.CurrentPosition() - start);
      }
    }
    return raw_data.empty() ? kept : WithReference(kept, raw_data);
  }

 private:
  std::string WithReference(const std::string& header, std::string_view data) const {
    onnx::TensorProto tensor;
    if (!ParseBinary(header, tensor)) ThrowInvalid("has a damaged tensor");
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) return header;
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    tensor.clear_external_data();
    AddEntry(*tensor.mutable_external_data(), "location", name_);
    AddEntry(*tensor.mutable_external_data(), "offset", std::to_string(data.data() - file_.data()));
    AddEntry(*tensor.mutable_external_data(), "length", std::to_string(data.size()));
    return tensor.SerializeAsString();
  }

  std::string_view file_;
  std::string name_;
};

bool ChangesVersions(const Repeated<onnx::NodeProto>& nodes, int claimed, int newest) {
  bool changes = false;
  for (const onnx::NodeProto& node : nodes) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      changes |= ChangesVersions(attribute.g().node(), claimed, newest);
    }
    const OpHistory* history = PlainDomain(node.domain()).empty() ? FindOpHistory(node.op_type()) : nullptr;
    if (history == nullptr || history->At(claimed) == history->At(newest)) continue;
    const auto is_newer = [&](const onnx::AttributeProto& given) {
      return IsNewerChoice(node.op_type(), given.name(), given.s(), newest);
    };
    if (history->At(newest) == nullptr || !ReadsAlike(*history->At(newest), *history->At(claimed)) ||
        std::ranges::any_of(node.attribute(), is_newer)) {
      ThrowUnsupported("ONNX Runtime has opsets up to {}, and so lacks version {} of {}", newest,
                       history->At(claimed)->since, node.op_type());
    }
    changes = true;
  }
  return changes;
}

bool Stamp(Repeated<onnx::OperatorSetIdProto>& imports, const Repeated<onnx::NodeProto>& nodes, int newest) {
  bool changes = false;
  for (onnx::OperatorSetIdProto& import : imports) {
    if (!PlainDomain(import.domain()).empty() || import.version() <= newest) continue;
    changes |= ChangesVersions(nodes, static_cast<int>(std::min<int64_t>(import.version(), kNewestOpset)), newest);
    import.set_version(newest);
  }
  return changes;
}

void Relocate(onnx::TensorProto& tensor, const std::string& path) {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (entry.key() != "location") continue;
    const auto locate = [&] { return LocateDataFile(entry.value(), path); };
    entry.set_value(WithContext([&] { return Format("external data '{}'", entry.value()); }, locate).substr(1));
  }
}

void Relocate(onnx::SparseTensorProto& tensor, const std::string& path) {
  if (tensor.has_values()) Relocate(*tensor.mutable_values(), path);
  if (tensor.has_indices()) Relocate(*tensor.mutable_indices(), path);
}

void Relocate(onnx::GraphProto& graph, const std::string& path);

void Relocate(Repeated<onnx::AttributeProto>& attributes, const std::string& path) {
  for (onnx::AttributeProto& attribute : attributes) {
    if (attribute.has_t()) Relocate(*attribute.mutable_t(), path);
    if (attribute.has_sparse_tensor()) Relocate(*attribute.mutable_sparse_tensor(), path);
    if (attribute.has_g()) Relocate(*attribute.mutable_g(), path);
    for (auto& tensor : *attribute.mutable_tensors()) Relocate(tensor, path);
    for (auto& tensor : *attribute.mutable_sparse_tensors()) Relocate(tensor, path);
    for (auto& graph : *attribute.mutable_graphs()) Relocate(graph, path);
  }
}

void Relocate(onnx::GraphProto& graph, const std::string& path) {
  for (auto& tensor : *graph.mutable_initializer()) Relocate(tensor, path);
  for (auto& tensor : *graph.mutable_sparse_initializer()) Relocate(tensor, path);
  for (auto& node : *graph.mutable_node()) Relocate(*node.mutable_attribute(), path);
}

void Relocate(onnx::ModelProto& model, const std::string& path) {
  Relocate(*model.mutable_graph(), path);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    Relocate(*function.mutable_attribute_proto(), path);
    for (auto& node : *function.mutable_node()) Relocate(*node.mutable_attribute(), path);
  }
}

}  // namespace

void SkimModelFile(const std::string& path, onnx::ModelProto& model) {
  const auto skim = [&] {
    const MappedFile file(path);
    if (IsTextFile(path) || file.bytes().size() > kLargestMessage) {
      ParseModelFile(path, model);
    } else {
      ParseBytes(Skimmer(file.text(), std::filesystem::path(path).filename()).Skim(file.text(), Message::kModel),
                 model);
    }
    Relocate(model, path);
  };
  WithContext([&] { return path; }, skim);
}

void SkimModelBytes(std::string_view file, onnx::ModelProto& model) {
  ParseBytes(Skimmer(file, std::string(kOwnFile)).Skim(file, Message::kModel), model);
}

bool StampFor(const RuntimeLimits& runtime, onnx::ModelProto& model) {
  model.set_ir_version(std::min<int64_t>(model.ir_version(), runtime.newest_ir_version));
  bool changes = Stamp(*model.mutable_opset_import(), model.graph().node(), runtime.newest_opset);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    changes |= Stamp(*function.mutable_opset_import(), function.node(), runtime.newest_opset);
  }
  return changes;
}

}  // namespace opexpand::inline internal
