#include "opexpand/formats/tensor_reader.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "opexpand/formats/counts.h"
#include "opexpand/formats/parse.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

struct StringStorage : Storage {
  StringStorage(std::string contents, std::shared_ptr<const MappedFile> file)
      : bytes(std::move(contents)), source(std::move(file)) {}
  std::string bytes;
  std::shared_ptr<const MappedFile> source;  // Of external data that had to be copied.
};

DType DTypeOf(const TensorProto& proto) {
  if (proto.data_type() == TensorProto::UNDEFINED) ThrowInvalid("has no element type");
  return DTypeFromNumber(proto.data_type());
}

Ints SizesOf(const google::protobuf::RepeatedField<int64_t>& dims) {
  Ints sizes(dims.begin(), dims.end());
  Shape::OfRank(std::ssize(sizes));  // Throws above the limit.
  return sizes;
}

bool IsExternal(const TensorProto& proto) { return proto.data_location() == TensorProto::EXTERNAL; }

Tensor Owning(const TensorProto& proto, std::string bytes, std::shared_ptr<const MappedFile> source = nullptr) {
  // C++ leaves a bool that is neither 0 nor 1 undefined.
  if (proto.data_type() == TensorProto::BOOL) std::ranges::for_each(bytes, [](char& byte) { byte = byte != 0; });
  const auto storage = std::make_shared<const StringStorage>(std::move(bytes), std::move(source));
  return {DTypeOf(proto), SizesOf(proto.dims()), storage, std::as_bytes(std::span(storage->bytes))};
}

// The low `width` bytes of each entry.
template <class T>
std::string LowBytes(const google::protobuf::RepeatedField<T>& entries, size_t width = sizeof(T)) {
  std::string bytes(entries.size() * width, '\0');
  for (int i = 0; i < entries.size(); ++i) std::memcpy(&bytes[i * width], &entries[i], width);
  return bytes;
}

// Unlike narrower types, these have an entry for each element.
std::string PackedSixBits(const google::protobuf::RepeatedField<int32_t>& entries) {
  std::string bytes((static_cast<size_t>(entries.size()) * 6 + 7) / 8, '\0');
  for (size_t bit = 0; bit < static_cast<size_t>(entries.size()) * 6; ++bit) {
    const int set = (entries[static_cast<int>(bit / 6)] >> (bit % 6)) & 1;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] | (set << (bit % 8)));
  }
  return bytes;
}

std::string PackedStrings(const TensorProto& proto) {
  if (const int64_t count = ElementCount(SizesOf(proto.dims())); count != proto.string_data_size()) {
    ThrowInvalid("needs {} strings, but has {}", count, proto.string_data_size());
  }
  TensorProto strings;
  *strings.mutable_string_data() = proto.string_data();
  return strings.SerializeAsString();
}

// The elements of a tensor without raw_data, from the field that ONNX assigns to its type.
std::string TypedBytes(const TensorProto& proto) {
  switch (const DType dtype = DTypeOf(proto)) {
    case DType::kFloat32:
    case DType::kComplex64: return LowBytes(proto.float_data());
    case DType::kFloat64:
    case DType::kComplex128: return LowBytes(proto.double_data());
    case DType::kInt64: return LowBytes(proto.int64_data());
    case DType::kUInt32:
    case DType::kUInt64: return LowBytes(proto.uint64_data(), ByteWidth(dtype));
    case DType::kString: return PackedStrings(proto);
    case DType::kFloat6E2M3:
    case DType::kFloat6E3M2: return PackedSixBits(proto.int32_data());
    default: return LowBytes(proto.int32_data(), std::max<size_t>(ByteWidth(dtype), 1));
  }
}

bool IsRaw(const TensorProto& proto) { return proto.has_raw_data() && proto.data_type() != TensorProto::STRING; }

uint64_t ParseByteCount(const onnx::StringStringEntryProto& entry) {
  const std::optional<uint64_t> count = ParseCount<uint64_t>(entry.value());
  if (!count) ThrowInvalid("external data has the {} '{}', which is not a count of bytes", entry.key(), entry.value());
  return *count;
}

bool IsWithin(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// Those that the model's links lead through. A Hugging Face cache links a model and its data into one folder of blobs.
std::vector<fs::path> FoldersOf(const std::string& model_path) {
  constexpr size_t kMostLinks = 40;  // As in Linux.
  std::vector<fs::path> folders;
  for (fs::path path = fs::absolute(model_path);; path = folders.back() / fs::read_symlink(path)) {
    folders.push_back(fs::canonical(path.parent_path()));
    if (!fs::is_symlink(path) || folders.size() > kMostLinks) return folders;
  }
}

// From there it may link each on to CACHE/blobs/XX/HASH, in a store that all its models share, and that it marks.
bool IsSharedBlob(const fs::path& file, const fs::path& model_folder) {
  const fs::path store = file.parent_path().parent_path();
  std::error_code error;
  return fs::exists(store / ".huggingface-shared-blobs", error) && IsWithin(model_folder, store.parent_path());
}

// The flat position of a sparse tensor's i-th value. Indices are flat, or one row of coordinates for each value.
int64_t FlatIndex(const Tensor& indices, int64_t i, const Ints& sizes) {
  const Ints bounds = indices.rank() == 1 ? Ints{ElementCount(sizes)} : sizes;
  int64_t flat = 0;
  for (int64_t axis = 0; axis < std::ssize(bounds); ++axis) {
    const int64_t index = indices.IntAt(i * std::ssize(bounds) + axis);
    if (index < 0 || index >= bounds[axis]) ThrowInvalid("has the index {}, outside [0, {})", index, bounds[axis]);
    flat = flat * bounds[axis] + index;
  }
  return flat;
}

}  // namespace

const MappedFile* DataFileOf(const Tensor& tensor) {
  const auto* copy = dynamic_cast<const StringStorage*>(tensor.storage().get());
  return copy != nullptr ? copy->source.get() : dynamic_cast<const MappedFile*>(tensor.storage().get());
}

std::string LocateDataFile(const std::string& location, const std::string& model_path) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    ThrowInvalid("is outside the model's folder");
  }
  const std::vector<fs::path> folders = FoldersOf(model_path);
  std::error_code error;
  const fs::path file = fs::canonical(folders.front() / location, error);
  if (error) ThrowInvalid("can't be read: {}", error.message());
  if (std::ranges::none_of(
          folders, [&](const fs::path& folder) { return IsWithin(file, folder) || IsSharedBlob(file, folder); })) {
    ThrowInvalid("is a link to {}, outside the model's folder", file.string());
  }
  return file;
}

Tensor TensorReader::Read(const TensorProto& proto) {
  if (IsExternal(proto)) return ReadExternal(proto);
  return Owning(proto, IsRaw(proto) ? proto.raw_data() : TypedBytes(proto));
}

Tensor TensorReader::Take(TensorProto& proto) {
  return IsRaw(proto) && !IsExternal(proto) ? Owning(proto, std::move(*proto.mutable_raw_data())) : Read(proto);
}

Tensor TensorReader::Densify(const onnx::SparseTensorProto& proto) {
  const Tensor values = Read(proto.values());
  const size_t width = ByteWidth(values.dtype());
  if (width == 0) ThrowUnsupported("is a sparse tensor of {}", values.dtype());
  const Ints sizes = SizesOf(proto.dims());
  densified_bytes_ += ByteCount(values.dtype(), sizes);
  if (densified_bytes_ > limits::kFoldedBytes) {
    ThrowUnsupported("sparse tensors take {} bytes when dense, above the limit of {}", densified_bytes_,
                     limits::kFoldedBytes);
  }
  Tensor dense = Tensor::Allocate(values.dtype(), sizes);
  std::memset(dense.mutable_data(), 0, dense.bytes().size());
  const int64_t count = values.element_count();
  if (count == 0) return dense;
  const Tensor indices = Read(proto.indices());
  if (!IsInteger(indices.dtype())) ThrowInvalid("has indices of {}", indices.dtype());
  if (indices.sizes() != Ints{count} && indices.sizes() != Ints{count, dense.rank()}) {
    ThrowInvalid("has {} values, but indices of shape [{}]", count, Join(indices.sizes(), ","));
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(dense.mutable_data<char>() + FlatIndex(indices, i, sizes) * width, values.data<char>() + i * width,
                width);
  }
  return dense;
}

Tensor TensorReader::ReadExternal(const TensorProto& proto) {
  const DType dtype = DTypeOf(proto);
  if (dtype == DType::kString) ThrowInvalid("strings can't be external data");
  const Ints sizes = SizesOf(proto.dims());
  const uint64_t needed = ByteCount(dtype, sizes);
  std::string location;
  uint64_t offset = 0;
  uint64_t length = 0;  // Some writers give 0 for "as needed".
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ParseByteCount(entry);
    if (entry.key() == "length") length = ParseByteCount(entry);
  }
  if (location.empty()) ThrowInvalid("external data has no location");
  if (length != 0 && length != needed) {
    ThrowInvalid("{}[{}] needs {} bytes, but its {} has {}", dtype, Join(sizes, ","), needed,
                 location == kOwnFile ? "data" : "external data", length);
  }
  return WithContext([&] { return Format("external data '{}'", location); },
                     [&] { return ReadExtent(proto, location, offset, needed); });
}

Tensor TensorReader::ReadExtent(const TensorProto& proto, const std::string& location, uint64_t offset, uint64_t size) {
  const bool is_own = own_file_ && location == kOwnFile;
  const std::shared_ptr<const MappedFile> file = is_own ? own_file_ : Open(location);
  if (offset > file->bytes().size() || size > file->bytes().size() - offset) {
    ThrowInvalid("is too short: it has {} bytes, and {} are needed from offset {}", file->bytes().size(), size, offset);
  }
  const DType dtype = DTypeOf(proto);
  const std::span<const std::byte> bytes = file->bytes().subspan(offset, size);
  if (is_own) {
    return dtype != DType::kBool ? Tensor(dtype, SizesOf(proto.dims()), file, bytes)
                                 : Owning(proto, std::string(file->text().substr(offset, size)));
  }
  const bool is_view = offset % std::max<size_t>(ByteWidth(dtype), 1) == 0 && dtype != DType::kBool;
  if (!is_view || views_.emplace(bytes.data(), size).second) external_allowance_ -= std::ssize(bytes);
  if (external_allowance_ < 0) ThrowInvalid("tensors overlap in it so much that they would take many times its size");
  if (is_view) return {dtype, SizesOf(proto.dims()), file, bytes};
  Tensor copy = Owning(proto, std::string(file->text().substr(offset, size)), file);
  file->Release(bytes);
  return copy;
}

std::shared_ptr<const MappedFile> TensorReader::Open(const std::string& location) {
  constexpr int64_t kUsesOfEachByte = 8;
  if (path_.empty()) ThrowInvalid("can't be found, since the model is not a file");
  // A location that is absolute must not pass for a real path.
  auto& file = files_["./" + location];
  if (file) return file;
  const std::string path = LocateDataFile(location, path_);
  auto& real = files_[path];
  if (!real) {
    real = std::make_shared<const MappedFile>(path);
    RefuseLfsPointer(real->text());
    external_allowance_ += kUsesOfEachByte * std::ssize(real->bytes());
  }
  return file = real;
}

}  // namespace opexpand::inline internal
