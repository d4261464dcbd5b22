#include "opexpand/formats/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include <boost/spirit/home/x3.hpp>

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

struct Header {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Ints> shape;
};

// It is a Python dict. Python 2 wrote an L after a size.
Header ParseHeader(std::string_view text) {
  namespace x3 = boost::spirit::x3;
  Header header;
  const auto quote = x3::lit('\'') | '"';
  const auto entry = [&](const char* key, auto value, auto& field) {
    return x3::lexeme[quote >> x3::lit(key) >> quote] >> ':' >>
           value[([&field](auto& context) { field = x3::_attr(context); })];
  };
  const auto type = x3::rule<struct Type, std::string>() = x3::lexeme[quote >> *(x3::char_ - quote) >> quote];
  const auto flag = x3::rule<struct Flag, bool>() = "True" >> x3::attr(true) | "False" >> x3::attr(false);
  const auto sizes = x3::rule<struct Sizes, Ints>() = '(' >> *(x3::int64 >> -x3::lit('L') >> -x3::lit(',')) >> ')';
  const auto entries = (entry("descr", type, header.descr) | entry("fortran_order", flag, header.fortran_order) |
                        entry("shape", sizes, header.shape)) %
                       ',';
  if (!x3::phrase_parse(text.begin(), text.end(), '{' >> entries >> -x3::lit(',') >> '}', x3::char_(" \t\r\n"))) {
    ThrowInvalid("the .npy header is malformed: its descr is not a type of number, or its shape not a tuple of sizes");
  }
  if (!header.descr || !header.fortran_order || !header.shape) {
    ThrowInvalid("the .npy header lacks '{}'", !header.descr ? "descr" : !header.shape ? "shape" : "fortran_order");
  }
  return header;
}

// Of elements whose first axis varies fastest.
Tensor FromFortranOrder(const Tensor& source) {
  Tensor tensor = Tensor::Allocate(source.dtype(), source.sizes());
  const Ints& sizes = tensor.sizes();
  const size_t width = ByteWidth(tensor.dtype());
  for (int64_t to = 0, count = tensor.element_count(); to < count; ++to) {
    int64_t from = 0;
    for (int64_t axis = tensor.rank() - 1, rest = to; axis >= 0; rest /= sizes[axis--]) {
      from = from * sizes[axis] + rest % sizes[axis];
    }
    std::memcpy(tensor.mutable_data<char>() + to * width, source.data<char>() + from * width, width);
  }
  return tensor;
}

void SwapBytes(Tensor& tensor) {
  const size_t width = ByteWidth(tensor.dtype()) / (IsCompute(tensor.dtype()) ? 1 : 2);  // Complex: two numbers.
  char* data = tensor.mutable_data<char>();
  for (size_t at = 0; at < tensor.bytes().size(); at += width) std::reverse(data + at, data + at + width);
}

}  // namespace

NpyReader::NpyReader(uint64_t size, std::function<void(std::span<char>)> read) : read_(std::move(read)) {
  const auto take = [&](uint64_t count, const char* otherwise) {
    if (count > size) ThrowInvalid("{}", otherwise);
    std::string bytes(count, 0);
    read_(bytes);
    size -= count;
    return bytes;
  };
  const std::string start = take(kMagic.size() + 2, "is not a .npy file");
  if (!start.starts_with(kMagic)) ThrowInvalid("is not a .npy file");
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) ThrowInvalid("has the unknown .npy version {}", version);
  const std::string length = take(version == 1 ? 2 : 4, "the .npy header is cut short");
  uint32_t header_size = 0;
  std::memcpy(&header_size, length.data(), length.size());
  constexpr uint32_t kLongestHeader = 1 << 20;
  if (header_size > kLongestHeader)
    ThrowInvalid("the .npy header is longer than the limit of {} bytes", kLongestHeader);
  const Header header = ParseHeader(take(header_size, "the .npy header is cut short"));

  const std::string_view descr = header.descr.value();
  const auto* type =
      std::ranges::find(kTypeCodes, descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0), &TypeCode::code);
  if (type == kTypeCodes.end()) ThrowInvalid("holds '{}', which is not a type of number", descr);
  dtype_ = type->dtype;
  sizes_ = Shape::OfSizes(header.shape.value()).sizes();
  is_big_endian_ = descr.starts_with('>');
  is_in_fortran_order_ = header.fortran_order.value();
  if (const uint64_t needed = ByteCount(dtype_, sizes_); needed != size) {
    ThrowInvalid("{}[{}] needs {} bytes, but has {}", dtype_, Join(sizes_, ","), needed, size);
  }
}

Tensor NpyReader::ReadElements() && {
  Tensor tensor = Tensor::Allocate(dtype_, sizes_);
  const std::span elements(tensor.mutable_data<char>(), tensor.bytes().size());
  read_(elements);
  if (is_big_endian_) SwapBytes(tensor);
  if (dtype_ == DType::kBool) std::ranges::for_each(elements, [](char& byte) { byte = byte != 0; });
  return is_in_fortran_order_ ? FromFortranOrder(tensor) : tensor;
}

Tensor ParseNpy(std::string_view file) {
  const auto read = [&](std::span<char> to) { file.remove_prefix(file.copy(to.data(), to.size())); };
  return NpyReader(file.size(), read).ReadElements();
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
