#include "opexpand/formats/data_file.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "opexpand/formats/counts.h"
#include "opexpand/formats/outputs.h"
#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;
using Bytes = std::span<const std::byte>;

struct Extent {
  const Tensor* tensor;
  size_t offset;
};

struct Layout {
  std::vector<Extent> extents;
  std::vector<size_t> offsets;  // For each pending tensor. Views of the same bytes share an extent.
  size_t size = 0;
};

Layout LayOut(const std::vector<PendingTensor>& tensors) {
  // Runtimes map large tensors, which must start on a page. Linux copies between files in blocks of 16 pages, and
  // does so faster if they are aligned.
  constexpr size_t kPage = 4096;
  constexpr size_t kBlock = 16 * kPage;
  constexpr size_t kCacheLine = 64;
  Layout layout;
  std::map<std::pair<const void*, size_t>, size_t> placed;
  for (const PendingTensor& pending : tensors) {
    const size_t size = pending.tensor.bytes().size();
    const size_t alignment = size >= 64 * kBlock ? kBlock : size >= 16 * kPage ? kPage : kCacheLine;
    const size_t offset = (layout.size + alignment - 1) / alignment * alignment;
    const auto [entry, added] = placed.try_emplace({pending.tensor.data(), size}, offset);
    layout.offsets.push_back(entry->second);
    if (!added) continue;
    layout.extents.push_back({&pending.tensor, offset});
    layout.size = offset + size;
  }
  return layout;
}

// Visits the bytes piece by piece, with their offset in the new file and the file that they lie in, if any, until
// `visit` returns false. Only one piece of a mapped file is in memory at a time.
template <class Visit>
bool ForEachPiece(const Layout& layout, const Visit& visit) {
  constexpr size_t kPiece = size_t{32} << 20;
  for (const auto& [tensor, offset] : layout.extents) {
    const auto* source = dynamic_cast<const MappedFile*>(tensor->storage().get());
    for (size_t at = 0; at < tensor->bytes().size(); at += kPiece) {
      const Bytes piece = tensor->bytes().subspan(at, std::min(kPiece, tensor->bytes().size() - at));
      const bool goes_on = visit(piece, offset + at, source);
      if (source != nullptr) source->Release(piece);
      if (!goes_on) return false;
    }
  }
  return true;
}

bool Holds(const std::string& path, const Layout& layout) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(path, error)) || fs::file_size(path, error) != layout.size) return false;
  const MappedFile file(path);
  return ForEachPiece(layout, [&](Bytes piece, size_t offset, const MappedFile* /*source*/) {
    const Bytes existing = file.bytes().subspan(offset, piece.size());
    const bool same = std::memcmp(existing.data(), piece.data(), piece.size()) == 0;
    file.Release(existing);
    return same;
  });
}

void Write(const Layout& layout, AtomicFile& file) {
  file.Reserve(layout.size);
  size_t size = 0;
  ForEachPiece(layout, [&](Bytes piece, size_t offset, const MappedFile* source) {
    file.Write(std::string(offset - size, '\0'));
    if (source != nullptr) {
      file.Write(*source, piece);
    } else {
      file.Write(piece);
    }
    size = offset + piece.size();
    return true;
  });
}

}  // namespace

std::string AddDataFile(const std::vector<PendingTensor>& tensors, const std::string& model_path, FileBatch& files) {
  const Layout layout = LayOut(tensors);
  std::string path = model_path + ".data";
  bool exists = false;
  std::error_code error;
  for (int number = 1; (exists = fs::exists(fs::symlink_status(path, error))) && !Holds(path, layout); ++number) {
    path = Format("{}.{}.data", model_path, number);
  }
  if (!exists) {
    auto file = std::make_unique<AtomicFile>(path, AtomicFile::Replaces::kNothing);
    Write(layout, *file);
    files.Add(std::move(file));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    onnx::TensorProto& proto = *tensors[i].proto;
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    AddEntry(*proto.mutable_external_data(), "location", fs::path(path).filename().string());
    AddEntry(*proto.mutable_external_data(), "offset", std::to_string(layout.offsets[i]));
    AddEntry(*proto.mutable_external_data(), "length", std::to_string(tensors[i].tensor.bytes().size()));
  }
  return path;
}

Strings UnusedDataFiles(const std::string& folder, const std::map<std::string, std::string>& data_files) {
  std::set<std::string> unused;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(folder) / ".", error)) {
    const fs::path name = entry.path().filename();
    if (name.extension() != ".data") continue;
    auto model = data_files.find(name.stem());
    const std::string number = name.stem().extension();
    if (model == data_files.end() && number.size() > 1 && ParseCount<int>(number.substr(1)))
      model = data_files.find(name.stem().stem());
    if (model != data_files.end() && fs::path(model->second).filename() != name) unused.insert(fs::path(folder) / name);
  }
  return {unused.begin(), unused.end()};
}

}  // namespace opexpand::inline internal
