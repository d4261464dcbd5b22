#include "opexpand/formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", DType::kBool},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},
    {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64},
    {"c16", DType::kComplex128},
});

std::string_view Skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dict. Returns what follows a key's colon.
std::string_view After(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  if (found == std::string_view::npos) ThrowInvalid("the .npy header lacks '{}'", key);
  return Skip(header.substr(found + key.size()), "'\": ");
}

Ints ParseSizes(std::string_view text) {
  if (!text.starts_with('(')) ThrowInvalid("the .npy header's shape is not a tuple");
  Ints sizes;
  for (text = Skip(text.substr(1), " "); !text.starts_with(')');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), sizes.emplace_back());
    if (error != std::errc()) ThrowInvalid("the .npy header's shape is not a tuple of sizes");
    text = Skip(text.substr(end - text.data()), "L, ");
  }
  return Shape::OfSizes(sizes).sizes();
}

// Fills the row-major tensor from elements whose first axis varies fastest.
void CopyFromFortranOrder(std::string_view source, Tensor& tensor) {
  const Ints& sizes = tensor.sizes();
  const size_t width = ByteWidth(tensor.dtype());
  for (int64_t to = 0, count = tensor.element_count(); to < count; ++to) {
    int64_t from = 0;
    for (int64_t axis = tensor.rank() - 1, rest = to; axis >= 0; rest /= sizes[axis--]) {
      from = from * sizes[axis] + rest % sizes[axis];
    }
    std::memcpy(tensor.mutable_data<char>() + to * width, &source[from * width], width);
  }
}

void SwapBytes(Tensor& tensor) {
  const size_t width = ByteWidth(tensor.dtype()) / (IsCompute(tensor.dtype()) ? 1 : 2);  // Complex: two numbers.
  char* data = tensor.mutable_data<char>();
  for (size_t at = 0; at < tensor.bytes().size(); at += width) std::reverse(data + at, data + at + width);
}

}  // namespace

Tensor ParseNpy(std::string_view file) {
  if (!file.starts_with(kMagic) || file.size() < 12) ThrowInvalid("is not a .npy file");
  const int version = static_cast<uint8_t>(file[6]);
  if (version < 1 || version > 3) ThrowInvalid("has the unknown .npy version {}", version);
  const size_t header_at = version == 1 ? 10 : 12;
  uint32_t header_size = 0;
  std::memcpy(&header_size, &file[8], header_at - 8);
  if (header_size > file.size() - header_at) ThrowInvalid("the .npy header is cut short");
  const std::string_view header = file.substr(header_at, header_size);
  const std::string_view data = file.substr(header_at + header_size);

  std::string_view descr = After(header, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto* type = std::ranges::find(kTypeCodes, Skip(descr, "<>|="), &TypeCode::code);
  if (type == kTypeCodes.end()) ThrowInvalid("holds '{}', which is not a type of number", descr);
  const Ints sizes = ParseSizes(After(header, "shape"));
  if (const int64_t needed = ByteCount(type->dtype, sizes); needed != std::ssize(data)) {
    ThrowInvalid("{}[{}] needs {} bytes, but has {}", type->dtype, Join(sizes, ","), needed, data.size());
  }

  Tensor tensor = Tensor::Allocate(type->dtype, sizes);
  char* elements = tensor.mutable_data<char>();
  if (After(header, "fortran_order").starts_with("True")) {
    CopyFromFortranOrder(data, tensor);
  } else {
    std::ranges::copy(data, elements);
  }
  if (descr.starts_with('>')) SwapBytes(tensor);
  if (type->dtype == DType::kBool) std::for_each_n(elements, data.size(), [](char& byte) { byte = byte != 0; });
  return tensor;
}

std::string NpyHeader(const Tensor& tensor) {
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype);
  if (type == kTypeCodes.end()) ThrowUnsupported(".npy has no type for {}; use .pb", tensor.dtype());
  std::string header =
      Format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", ByteWidth(type->dtype) == 1 ? '|' : '<',
             type->code, Join(tensor.sizes()), tensor.rank() == 1 ? "," : "");
  // The data starts on a multiple of 64 bytes, after a line break.
  header.append(63 - (10 + header.size()) % 64, ' ').push_back('\n');
  const std::string prelude = {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return std::string(kMagic) + prelude + header;
}

}  // namespace opexpand::inline internal
