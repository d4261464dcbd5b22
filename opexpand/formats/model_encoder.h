// Writes a model in protobuf's wire format piece by piece, so that neither a large graph nor its weights are held as
// messages. Private to formats/.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "opexpand/formats/file.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// A large tensor whose message lacks its elements so far. They go into the model, into a data file, or nowhere.
struct PendingTensor {
  onnx::TensorProto* proto;
  Tensor tensor;
};

// What precedes the contents of a field that holds a message or bytes.
void AppendHeader(int field, uint64_t size, std::string& out);

class ModelEncoder {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  // These take over from the main graph's own fields. The message may be reused at once.
  void AddNode(const onnx::NodeProto& node);
  void AddValueInfo(const onnx::ValueInfoProto& info);
  // Keeps the place of a node that is in the main graph's message, because it may yet change.
  void ReserveNode();

  // Of what was added.
  size_t size() const;
  // Takes the model apart. The tensors of `embedded` get their elements.
  void Write(onnx::ModelProto& model, const std::vector<PendingTensor>& embedded, const Sink& write) const;

 private:
  // Encoded fields. The i-th node of the graph's message comes before `nodes_[i + 1]`.
  std::vector<Strings> nodes_{1};
  Strings value_infos_;
};

}  // namespace opexpand::inline internal
