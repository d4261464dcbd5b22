#include "opexpand/formats/model_encoder.h"

#include <deque>
#include <unordered_map>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

using onnx::GraphProto;

// Small parts are gathered into blocks of about this size.
constexpr size_t kBlock = size_t{1} << 20;

void CheckSize(size_t size) {
  if (size > kLargestMessage) ThrowUnsupported("the model takes {} bytes beside its weights; ONNX allows 2 GiB", size);
}

// Appends the message's fields. As a field of another message, it is followed by `more` bytes that belong to it.
void Append(const google::protobuf::MessageLite& message, std::string& out, int field = 0, size_t more = 0) {
  const size_t size = message.ByteSizeLong();
  CheckSize(size);
  if (field != 0) AppendHeader(field, size + more, out);
  out.resize(out.size() + size);
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(out.data() + out.size() - size));
}

std::string& OpenBlock(Strings& blocks) {
  if (blocks.empty() || blocks.back().size() >= kBlock) blocks.emplace_back();
  return blocks.back();
}

// The bytes of a message, in order. Large parts are borrowed.
class Parts {
 public:
  void Borrow(std::string_view bytes) {
    constexpr size_t kSmall = 1 << 16;
    if (bytes.size() < kSmall) {
      Tail().append(bytes);
    } else {
      parts_.push_back({.borrowed = bytes});
    }
  }

  std::string& Tail() {
    if (parts_.empty() || !parts_.back().borrowed.empty() || parts_.back().owned.size() >= kBlock) {
      parts_.emplace_back();
    }
    return parts_.back().owned;
  }

  size_t size() const {
    size_t total = 0;
    for (const Part& part : parts_) total += part.bytes().size();
    return total;
  }

  void WriteTo(const ModelEncoder::Sink& write) const {
    for (const Part& part : parts_) write(part.bytes());
  }

 private:
  struct Part {
    std::string owned;
    std::string_view borrowed;
    std::string_view bytes() const { return borrowed.empty() ? owned : borrowed; }
  };
  std::deque<Part> parts_;
};

}  // namespace

void AppendHeader(int field, uint64_t size, std::string& out) {
  constexpr uint64_t kLengthDelimited = 2;
  for (uint64_t number : {static_cast<uint64_t>(field) << 3 | kLengthDelimited, size}) {
    for (; number >= 0x80; number >>= 7) out.push_back(static_cast<char>(number | 0x80));
    out.push_back(static_cast<char>(number));
  }
}

void ModelEncoder::AddNode(const onnx::NodeProto& node) {
  Append(node, OpenBlock(nodes_.back()), GraphProto::kNodeFieldNumber);
}

void ModelEncoder::AddValueInfo(const onnx::ValueInfoProto& info) {
  Append(info, OpenBlock(value_infos_), GraphProto::kValueInfoFieldNumber);
}

void ModelEncoder::ReserveNode() { nodes_.emplace_back(); }

size_t ModelEncoder::size() const {
  size_t total = 0;
  for (const Strings& blocks : nodes_) {
    for (const std::string& block : blocks) total += block.size();
  }
  for (const std::string& block : value_infos_) total += block.size();
  return total;
}

void ModelEncoder::Write(onnx::ModelProto& model, const std::vector<PendingTensor>& embedded, const Sink& write) const {
  GraphProto& graph = *model.mutable_graph();
  // The main graph's initializers are written from where they lie. Other tensors are copied into their messages.
  std::unordered_map<const onnx::TensorProto*, std::string_view> elements;
  for (const onnx::TensorProto& initializer : graph.initializer()) elements[&initializer];
  for (const auto& [proto, tensor] : embedded) {
    if (elements.contains(proto)) {
      elements[proto] = {tensor.data<char>(), tensor.bytes().size()};
    } else {
      WriteTensorProto(tensor, *proto);
    }
  }

  Parts parts;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (i > 0) Append(graph.node(static_cast<int>(i - 1)), parts.Tail(), GraphProto::kNodeFieldNumber);
    for (const std::string& block : nodes_[i]) parts.Borrow(block);
  }
  for (const onnx::TensorProto& initializer : graph.initializer()) {
    const std::string_view bytes = elements[&initializer];
    std::string header;
    if (!bytes.empty()) AppendHeader(onnx::TensorProto::kRawDataFieldNumber, bytes.size(), header);
    Append(initializer, parts.Tail(), GraphProto::kInitializerFieldNumber, header.size() + bytes.size());
    parts.Borrow(header);
    parts.Borrow(bytes);
  }
  graph.clear_node();
  graph.clear_initializer();
  Append(graph, parts.Tail());
  for (const std::string& block : value_infos_) parts.Borrow(block);

  model.clear_graph();
  std::string head;
  Append(model, head);
  AppendHeader(onnx::ModelProto::kGraphFieldNumber, parts.size(), head);
  CheckSize(head.size() + parts.size());
  write(head);
  parts.WriteTo(write);
}

}  // namespace opexpand::inline internal
