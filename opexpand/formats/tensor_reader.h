// Turns a file's TensorProtos into tensors, wherever their elements are kept. Private to formats/.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "opexpand/formats/file.h"
#include "opexpand/formats/proto.h"

namespace opexpand {

// Whether its bytes came from a file of external data.
bool WasExternal(const Tensor& tensor);

class TensorReader {
 public:
  // External data is sought beside `path`. With an empty path there is none.
  explicit TensorReader(std::string path = "") : path_(std::move(path)) {}

  Tensor Read(const onnx::TensorProto& proto);
  // The same, but takes the bytes out of the message instead of copying them.
  Tensor Take(onnx::TensorProto& proto);
  Tensor Densify(const onnx::SparseTensorProto& proto);

 private:
  Tensor ReadExternal(const onnx::TensorProto& proto);
  std::shared_ptr<const MappedFile> Open(const std::string& location);

  std::string path_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;
  int64_t densified_bytes_ = 0;
};

}  // namespace opexpand
