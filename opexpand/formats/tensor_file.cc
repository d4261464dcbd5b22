#include "opexpand/formats/tensor_file.h"

#include <miniz.h>

#include "opexpand/formats/file.h"
#include "opexpand/formats/npy.h"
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
  const auto read = [&] {
    const MappedFile file(path);
    mz_zip_archive archive{};
    if (mz_zip_reader_init_mem(&archive, file.bytes().data(), file.bytes().size(), 0) == 0) {
      ThrowInvalid("is not an .npz archive");
    }
    const std::unique_ptr<mz_zip_archive, mz_bool (*)(mz_zip_archive*)> closer(&archive, mz_zip_reader_end);
    std::vector<NamedTensor> arrays;
    for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
      mz_zip_archive_file_stat entry{};
      size_t size = 0;
      const std::unique_ptr<void, void (*)(void*)> bytes(mz_zip_reader_extract_to_heap(&archive, index, &size, 0),
                                                         mz_free);
      if (!bytes || mz_zip_reader_file_stat(&archive, index, &entry) == 0) {
        ThrowInvalid("is damaged: {}", mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
      }
      const std::string_view name = entry.m_filename;
      const Tensor tensor = WithContext([&] { return std::string(name); },
                                        [&] { return ParseNpy({static_cast<const char*>(bytes.get()), size}); });
      arrays.push_back({std::string(name.substr(0, name.rfind(".npy"))), tensor});
    }
    return arrays;
  };
  return WithContext([&] { return path; }, read);
}

void WriteTensor(const NamedTensor& named, const std::string& path) {
  if (HasExtension(path, ".npy")) {
    const std::string header = WithContext([&] { return path; }, [&] { return NpyHeader(named.tensor); });
    AtomicFile file(path);
    file.Write(header);
    file.Write(named.tensor.bytes());
    return file.Commit();
  }
  if (named.tensor.bytes().size() > kLargestMessage) {
    ThrowUnsupported("{}: a .pb file holds under 2 GiB, not {} bytes; use .npy", path, named.tensor.bytes().size());
  }
  onnx::TensorProto proto;
  if (!named.name.empty()) proto.set_name(named.name);
  WriteTensorProto(named.tensor, proto);
  WriteWholeFile(path, proto.SerializeAsString());
}

}  // namespace opexpand
