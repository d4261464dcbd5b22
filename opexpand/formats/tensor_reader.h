// Turns a file's TensorProtos into tensors, wherever their elements are kept. Private to formats/.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "opexpand/formats/file.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// The file of external data that its bytes came from; null if there is none.
const MappedFile* DataFileOf(const Tensor& tensor);

// The real path of a model's data file. Throws if there is none, or it lies outside the model's folder and its cache.
std::string LocateDataFile(const std::string& location, const std::string& model_path);

// As a location, the model's file itself. No file has such a name.
inline constexpr std::string_view kOwnFile = {"\0", 1};

class TensorReader {
 public:
  // External data is sought beside `path`. With an empty path there is none.
  explicit TensorReader(std::string path = "", std::shared_ptr<const MappedFile> own_file = nullptr)
      : path_(std::move(path)), own_file_(std::move(own_file)) {}

  Tensor Read(const onnx::TensorProto& proto);
  // The same, but takes the bytes out of the message instead of copying them.
  Tensor Take(onnx::TensorProto& proto);
  Tensor Densify(const onnx::SparseTensorProto& proto);
  bool has_external_data() const { return !files_.empty(); }

 private:
  Tensor ReadExternal(const onnx::TensorProto& proto);
  Tensor ReadExtent(const onnx::TensorProto& proto, const std::string& location, uint64_t offset, uint64_t size);
  std::shared_ptr<const MappedFile> Open(const std::string& location);

  std::string path_;
  std::shared_ptr<const MappedFile> own_file_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;  // By location, and by real path.
  std::set<std::pair<const std::byte*, size_t>> views_;
  // What tensors may yet take of external data. Each file adds to it; a view that is there already takes nothing.
  int64_t external_allowance_ = int64_t{1} << 26;
  int64_t densified_bytes_ = 0;
};

}  // namespace opexpand::inline internal
