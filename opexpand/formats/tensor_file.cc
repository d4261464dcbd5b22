#include "opexpand/formats/tensor_file.h"

#include "opexpand/formats/file.h"
#include "opexpand/formats/npz.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/ir/error.h"
#include "opexpand/ops/proto.h"

namespace opexpand {

NamedTensor ReadTensor(const std::string& path) {
  const auto read = [&]() -> NamedTensor {
    const MappedFile file(path);
    if (HasExtension(path, ".npy")) return {.tensor = ParseNpy(file.text())};
    onnx::TensorProto proto;
    if (!ParseBinary(file.text(), proto) || !proto.has_data_type()) ThrowInvalid("is not an ONNX tensor");
    return {proto.name(), TensorReader(path).Take(proto)};
  };
  return WithContext([&] { return path; }, read);
}

std::vector<NamedTensor> ReadNpz(const std::string& path) {
  std::vector<NamedTensor> arrays;
  ForEachInNpz(path,
               [&](const std::string& name, const auto& open) { arrays.push_back({name, open().ReadElements()}); });
  return arrays;
}

void WriteTensor(const NamedTensor& named, const std::string& path) {
  FileBatch::Write([&](FileBatch& files) { AddTensor(named, path, files); });
}

void internal::AddTensor(const NamedTensor& named, const std::string& path, FileBatch& files) {
  if (HasExtension(path, ".npy")) {
    const std::string header = WithContext([&] { return path; }, [&] { return NpyHeader(named.tensor); });
    auto file = std::make_unique<AtomicFile>(path);
    file->Write(header);
    file->Write(named.tensor.bytes());
    return files.Add(std::move(file));
  }
  if (named.tensor.bytes().size() > kLargestMessage) {
    ThrowUnsupported("{}: a .pb file holds under 2 GiB, not {} bytes; use .npy", path, named.tensor.bytes().size());
  }
  onnx::TensorProto proto;
  if (!named.name.empty()) proto.set_name(named.name);
  WriteTensorProto(named.tensor, proto);
  files.Add(path, proto.SerializeAsString());
}

}  // namespace opexpand
