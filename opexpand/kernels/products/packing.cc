#include "opexpand/kernels/products/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "opexpand/kernels/products/balance.h"
#include "opexpand/kernels/products/short_floats.h"
#include "opexpand/loops/huge_pages.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::products {
namespace {

// Calls fill(first column, columns, words) for each panel.
template <class Fill>
void FillPanels(PackedMatrix& packed, int64_t columns, const Fill& fill) {
  const int64_t width = CurrentVectorUnit().panel_columns;
  const int64_t bytes = packed.panels.panel_bytes;
  ParallelFor(DivideUp(columns, width), bytes * 2, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      auto* const words = reinterpret_cast<uint32_t*>(packed.storage.mutable_data<std::byte>() + panel * bytes);
      std::memset(words, 0, bytes);
      fill(panel * width, std::min(width, columns - panel * width), words);
    }
  });
}

std::pair<int, int> RangeOf(const Tensor& codes) {
  const uint8_t flip = FlipOf(codes.dtype());
  const auto* const bytes = codes.data<uint8_t>();
  const int64_t count = codes.element_count();
  uint8_t least = 255;
  uint8_t most = 0;
#pragma omp simd reduction(min : least) reduction(max : most)
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t code = bytes[i] ^ flip;
    least = code < least ? code : least;
    most = code > most ? code : most;
  }
  return {least - flip, most - flip};
}

float FloatAt(const StridedMatrix& matrix, int64_t row, int64_t column, float absent) {
  if (matrix) std::memcpy(&absent, matrix.At<float>(row, column), sizeof(float));
  return absent;
}

bool IsUniform(const StridedMatrix& matrix) {
  const std::span<const std::byte> bytes = matrix.tensor.bytes();
  return !matrix || std::memcmp(bytes.data(), bytes.data() + sizeof(float), bytes.size() - sizeof(float)) == 0;
}

// Eight codes of a column from row `k` on, the first in the lowest byte.
uint64_t EightCodes(const CodedMatrix& matrix, int64_t k, int64_t column) {
  uint64_t codes = 0;
  if (matrix.codes.row == 1 && k + 8 <= matrix.depth) {
    std::memcpy(&codes, matrix.codes.At<uint8_t>(k, column), sizeof(codes));
    return codes;
  }
  for (int64_t i = 0; i < 8 && k + i < matrix.depth; ++i) {
    codes |= uint64_t{*matrix.codes.At<uint8_t>(k + i, column)} << (8 * i);
  }
  return codes;
}

// Of the elements that the matrix has, which may be a small part of its tensor's.
DType NarrowestType(const StridedMatrix& matrix, int64_t depth, int64_t columns) {
  if (matrix.column != 1 && matrix.row != 1) return DType::kFloat32;
  const bool by_rows = matrix.column == 1;
  ExactTypes exact;
  for (int64_t line = 0; line < (by_rows ? depth : columns) && IsHalf(exact.narrowest()); ++line) {
    exact.Meet(by_rows ? matrix.At<float>(line, 0) : matrix.At<float>(0, line), by_rows ? columns : depth);
  }
  return exact.narrowest();
}

// A row of scales, of zeros and of offsets, as far as the format has them, for the columns of a panel.
void ReadHeader(const CodedMatrix& matrix, const CodeFormat& format, int shift, int64_t block, int64_t first,
                int64_t width, std::vector<float>& header) {
  header.clear();
  const auto append = [&](const StridedMatrix& values, float absent, float added) {
    for (int64_t i = first; i < first + width; ++i) {
      const float value = i < matrix.columns ? FloatAt(values, block, i, absent) : 0;
      header.push_back(added != 0 ? value + added : value);
    }
  };
  append(matrix.scales, 1, 0);
  if (format.has_zeros) append(matrix.zeros, 0, static_cast<float>(shift));
  if (format.has_offsets) append(matrix.offsets, 0, 0);
}

int64_t LargestSumOfMagnitudes(const CodedMatrix& matrix) {
  const uint8_t flip = FlipOf(matrix.codes.tensor.dtype());
  const int64_t step = matrix.codes.row;
  int largest = 0;
  for (int64_t column = 0; column < matrix.columns; ++column) {
    const int zero = static_cast<int>(FloatAt(matrix.zeros, 0, column, 0)) + flip;
    const auto* const codes = matrix.codes.At<uint8_t>(0, column);
    int sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < matrix.depth; ++k) sum += std::abs((codes[k * step] ^ flip) - zero);
    largest = std::max(largest, sum);
  }
  return largest;
}

int64_t StoredBlock(const CodedMatrix& matrix) {
  const int64_t whole = RoundUp(matrix.block, 8);
  if (whole <= CodeFormat::kLargestBlock) return whole;
  int64_t block = CodeFormat::kLargestBlock;
  // A depth of one block may end within the last stored one, but is better cut evenly.
  while (matrix.block % block != 0 && block > (matrix.block == matrix.depth ? 32 : 8)) block /= 2;
  return block;
}

}  // namespace

bool CodedMatrix::CanPackAsBytes() const {
  constexpr int64_t kMostTerms = INT32_MAX / (255 * 255);
  if (block != depth || table || offsets || depth > kMostTerms) return false;
  const auto [least, most] = RangeOf(codes.tensor);
  for (int64_t column = 0; column < columns; ++column) {
    const float zero = FloatAt(zeros, 0, column, 0);
    if (zero != std::floor(zero) || static_cast<float>(most) - zero > 255 || zero - static_cast<float>(least) > 255) {
      return false;
    }
  }
  return true;
}

bool CodedMatrix::HasZeroPoints() const {
  for (int64_t column = 0; column < columns; ++column) {
    if (static_cast<int>(FloatAt(zeros, 0, column, 0)) != sign_shift()) return true;
  }
  return false;
}

bool CodedMatrix::HasSmallBytes() const {
  const int shift = sign_shift();
  const auto [least, most] = RangeOf(codes.tensor);
  return least - shift >= -64 && most - shift <= 64;
}

int64_t PanelWidth(int64_t matrices, int64_t rows, int64_t columns) {
  constexpr int64_t kHarmlessWords = int64_t{1} << 18;
  const int64_t width = CurrentVectorUnit().panel_columns;
  return 4 * columns < width && matrices * rows * width > kHarmlessWords ? columns : width;
}

PackedMatrix AllocatePanels(int64_t matrices, int64_t rows, int64_t columns, int64_t width, int64_t room) {
  PackedMatrix packed = {.panels = {.panel_bytes = rows * width * kWordBytes, .row_bytes = width * kWordBytes}};
  const int64_t bytes = matrices * DivideUp(columns, width) * packed.panels.panel_bytes;
  // The last vector of a narrow row reaches into the next.
  const int64_t spare = (CurrentVectorUnit().panel_columns - width) * kWordBytes;
  packed.storage = AllocateOnHugePages(bytes + spare + room);
  std::memset(packed.storage.mutable_data<char>() + bytes, 0, spare);
  packed.panels.data = packed.storage.data<std::byte>();
  return packed;
}

PackedMatrix PackFloats(const StridedMatrix& matrix, int64_t depth, int64_t columns) {
  // Fewer stay in the L2 cache, and would only cost the time to widen them.
  constexpr int64_t kManyWeights = int64_t{64} * 1024;
  const int64_t width = PanelWidth(1, depth, columns);
  const DType stored = depth * columns > kManyWeights && width == CurrentVectorUnit().panel_columns
                           ? NarrowestType(matrix, depth, columns)
                           : DType::kFloat32;
  const int64_t balance_bytes = BalanceBytes(1, depth, columns);
  PackedMatrix packed = AllocatePanels(1, IsHalf(stored) ? DivideUp(depth, 2) : depth, columns, width, balance_bytes);
  Panels& panels = packed.panels;
  if (IsHalf(stored)) panels.coding = stored == DType::kFloat16 ? Panels::Coding::kFloat16 : Panels::Coding::kBFloat16;
  panels.row_bytes = width * static_cast<int64_t>(ByteWidth(stored));
  // The source is read in the order in which it lies.
  const int64_t rows_at_once = matrix.column == 1 ? 16 : 1024;
  ParallelFor(DivideUp(columns, width), panels.panel_bytes, [&](int64_t begin, int64_t end) {
    std::vector<float> floats(IsHalf(stored) ? rows_at_once * width : 0);
    for (int64_t k = 0; k < depth; k += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, depth - k);
      for (int64_t panel = begin; panel < end; ++panel) {
        void* const to = Advance(packed.storage.mutable_data(), panel * panels.panel_bytes + k * panels.row_bytes);
        CopyPanel(reinterpret_cast<const std::byte*>(matrix.At<float>(k, panel * width)), matrix.row * kWordBytes,
                  matrix.column * kWordBytes, rows, std::min(width, columns - panel * width),
                  IsHalf(stored) ? floats.data() : to, width);
        if (IsHalf(stored)) StoreFloatsAs(stored, floats.data(), rows * width, to);
      }
    }
  });
  if (balance_bytes > 0) TryToBalance(packed, depth, columns);
  return packed;
}

PackedMatrix PackCodes(const CodedMatrix& matrix) {
  const auto [least, most] = RangeOf(matrix.codes.tensor);
  const bool are_nibbles = most - least < 16;
  // Codes are stored unsigned, and their zeros move with them.
  const int shift = !are_nibbles ? FlipOf(matrix.codes.tensor.dtype()) : least >= 0 && most < 16 ? 0 : -least;
  CodeFormat format = {.bits = are_nibbles ? 4 : 8,
                       .block = StoredBlock(matrix),
                       .has_zeros = !IsUniform(matrix.zeros),
                       .has_offsets = static_cast<bool>(matrix.offsets),
                       .zero = FloatAt(matrix.zeros, 0, 0, 0) + static_cast<float>(shift),
                       .table = matrix.table.data<float>()};
  const int64_t blocks = DivideUp(matrix.depth, format.block);
  const int64_t width = CurrentVectorUnit().panel_columns;
  ExactTypes exact;
  std::vector<float> floats;
  for (int64_t first = 0; first < matrix.columns && IsHalf(exact.narrowest()); first += width) {
    for (int64_t block = 0; block < DivideUp(matrix.depth, matrix.block); ++block) {
      ReadHeader(matrix, format, shift, block, first, width, floats);
      exact.Meet(floats.data(), std::ssize(floats));
    }
  }
  format.header = exact.narrowest();
  PackedMatrix packed = AllocatePanels(1, DivideUp(blocks * format.block_bytes(), kWordBytes), matrix.columns);
  packed.panels.coding = Panels::Coding::kCodes;
  packed.panels.codes = format;
  packed.table = matrix.table;

  constexpr uint64_t kEachByte = 0x0101010101010101;
  FillPanels(packed, matrix.columns, [&](int64_t first, int64_t count, uint32_t* words) {
    std::vector<float> header;
    for (int64_t block = 0; block < blocks; ++block, words += format.block_bytes() * width / kWordBytes) {
      ReadHeader(matrix, format, shift, block * format.block / matrix.block, first, width, header);
      StoreFloatsAs(format.header, header.data(), std::ssize(header), words);
      for (int64_t i = 0; i < count; ++i) {
        uint32_t* word = words + format.header_bytes() * width / kWordBytes + i;
        const auto append = [&](uint32_t codes) {
          *word = codes;
          word += width;
        };
        for (int64_t k = block * format.block; k < (block + 1) * format.block; k += 8) {
          uint64_t codes = EightCodes(matrix, k, first + i);
          if (are_nibbles) {
            codes = ((codes & 15 * kEachByte) + (shift & 15) * kEachByte) & 15 * kEachByte;
            append(static_cast<uint32_t>(codes | codes >> 28));
          } else {
            codes ^= shift * kEachByte;
            append(static_cast<uint32_t>(codes));
            append(static_cast<uint32_t>(codes >> 32));
          }
        }
      }
    }
  });
  return packed;
}

PackedMatrix PackBytes(const CodedMatrix& matrix, int64_t taps, Arithmetic arithmetic) {
  const int shift = matrix.sign_shift();
  const auto zero_of = [&](int64_t column) { return static_cast<int>(FloatAt(matrix.zeros, 0, column, 0)) - shift; };
  if (matrix.HasZeroPoints()) arithmetic = Arithmetic::kPairs;
  const int64_t channels = matrix.depth / taps;
  const int64_t quads = DivideUp(channels, 4);
  const bool sums_taps = taps > 1 && arithmetic == Arithmetic::kQuads;
  PackedMatrix packed = AllocatePanels(1, 1 + taps * quads + (sums_taps ? taps : 0), matrix.columns);
  packed.arithmetic = arithmetic;
  packed.panels.coding = Panels::Coding::kBytes;
  packed.panels.has_small_bytes = matrix.HasSmallBytes();
  if (taps > 1) packed.largest_filter = LargestSumOfMagnitudes(matrix);

  const int64_t width = CurrentVectorUnit().panel_columns;
  const bool in_pairs = arithmetic == Arithmetic::kPairs;
  const int64_t step = taps * matrix.codes.row;
  FillPanels(packed, matrix.columns, [&](int64_t first, int64_t count, uint32_t* words) {
    for (int64_t quad = 0; quad < quads; ++quad) {
      const int64_t present = std::min<int64_t>(4, channels - 4 * quad);
      for (int64_t tap = 0; tap < taps; ++tap) {
        uint32_t* const row = words + (1 + tap * quads + quad) * width;
        for (int64_t i = 0; i < count; ++i) {
          const auto* const codes = matrix.codes.At<uint8_t>(4 * quad * taps + tap, first + i);
          const auto code = [&](int64_t j) { return static_cast<uint32_t>(j < present ? codes[j * step] ^ shift : 0); };
          row[i] = code(0) | code(1) << 8 | code(2) << 16 | code(3) << 24;
        }
        uint32_t* const sums = sums_taps ? words + (1 + taps * quads + tap) * width : words;
        for (int64_t i = 0; i < 4 * count && !in_pairs; ++i) sums[i / 4] += reinterpret_cast<const int8_t*>(row)[i];
      }
    }
    for (int64_t i = 0; sums_taps && i < taps * width; ++i) words[i % width] += words[(1 + taps * quads) * width + i];
    for (int64_t i = 0; i < count && in_pairs; ++i) {
      words[i] = static_cast<uint16_t>(zero_of(first + i)) * uint32_t{0x10001};
    }
  });
  return packed;
}

}  // namespace opexpand::products
