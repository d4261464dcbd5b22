// The loop of a RoundedPass.
#include <bit>
#include <cstddef>
#include <utility>

#include "opexpand/kernels/products/x86/product_assembler.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

using Xbyak::Reg64;
using namespace Xbyak::util;

// The first and the fourth row of each, and the bytes from one row to the next.
constexpr Reg64 kCodes = r8;
constexpr Reg64 kLaterCodes = r9;
constexpr Reg64 kDepth = r10;
constexpr Reg64 kFactors = r11;
constexpr Reg64 kLaterFactors = r12;
constexpr Reg64 kFactorBytes = r13;
constexpr Reg64 kWeights = rbx;
constexpr Reg64 kHeader = rsi;
constexpr Reg64 kToHeader = rdx;
constexpr Reg64 kEnd = r14;
constexpr Reg64 kBlockEnd = r15;

class RoundedWriter : public ProductAssembler {
 public:
  RoundedWriter(X86Unit unit, RoundedTile tile)
      : ProductAssembler(unit),
        tile_(tile),
        row_bytes_(unit.panel_vectors() * unit.vector_bytes()),
        header_vector_(unit.lanes * static_cast<int>(ByteWidth(tile.header))) {}

  std::string Write() && {
    Xbyak::Label next_block;
    Xbyak::Label next_chunk;
    Enter();
    mov(kCodes, Field(offsetof(RoundedPass, a)));
    mov(kFactors, Field(offsetof(RoundedPass, factors)));
    mov(kDepth, Field(offsetof(RoundedPass, depth)));
    mov(kWeights, Field(offsetof(RoundedPass, b)));
    imul(kFactorBytes, kDepth, sizeof(ChunkFactors));
    shr(kFactorBytes, std::countr_zero<unsigned>(tile_.chunk));
    lea(kEnd, ptr[kCodes + kDepth]);
    lea(kLaterCodes, ptr[kEnd + kDepth * 2]);
    lea(kLaterFactors, ptr[kFactors + kFactorBytes * 2]);
    add(kLaterFactors, kFactorBytes);
    ForEachSum([&](int row, int vector) { vxorps(Sum(row, vector), Sum(row, vector), Sum(row, vector)); });

    for (const bool high : {false, true}) {
      if (holds_masks()) vmovups(Mask(high), MaskInMemory(high));
    }
    const int header_bytes = (tile_.has_zeros ? 2 : 1) * unit().panel_vectors() * header_vector_;
    mov(kToHeader, Field(offsetof(RoundedPass, header)));
    sub(kToHeader, kWeights);
    L(next_block);
    lea(kHeader, ptr[kWeights + kToHeader]);
    Prefetch(-header_bytes, header_bytes);
    mov(kBlockEnd, Field(offsetof(RoundedPass, block)));
    add(kBlockEnd, kCodes);
    L(next_chunk);
    // VNNI takes the high halves where they lie, and one shift of their sums makes up for that.
    for (int codes_row = 0; codes_row < tile_.chunk / 8; ++codes_row) WriteDots(codes_row, true);
    if (sums_bytes()) ForEachSum([&](int row, int vector) { vpsrad(Dots(row, vector), Dots(row, vector), 4); });
    for (int codes_row = 0; codes_row < tile_.chunk / 8; ++codes_row) WriteDots(codes_row, false);
    WriteScaling();
    add(kWeights, tile_.chunk / 8 * row_bytes_);
    for (const Reg64& codes : {kCodes, kLaterCodes}) add(codes, tile_.chunk);
    for (const Reg64& factors : {kFactors, kLaterFactors}) add(factors, sizeof(ChunkFactors));
    cmp(kCodes, kBlockEnd);
    jb(next_chunk);
    add(kWeights, header_bytes);
    cmp(kCodes, kEnd);
    jb(next_block);

    mov(rax, Field(offsetof(RoundedPass, c)));
    ForEachSum([&](int row, int vector) {
      if (row > 0 && vector == 0) add(rax, Field(offsetof(RoundedPass, c_row)));
      vmovups(ptr[rax + vector * unit().vector_bytes()], Sum(row, vector));
    });
    Leave();
    align(kCacheLine, false);
    for (const auto& [label, quad] :
         {std::pair(&low_halves_, 0x0F0F0F0FU), {&high_halves_, 0xF0F0F0F0U}, {&ones_, 0x00010001U}}) {
      L(*label);
      for (int lane = 0; lane < lanes(); ++lane) dd(quad);
    }
    return Code();
  }

 private:
  int count() const { return tile_.rows * tile_.vectors; }
  Vector Sum(int row, int vector) const { return Register(row * tile_.vectors + vector); }
  Vector Dots(int row, int vector) const { return Register(count() + row * tile_.vectors + vector); }
  // One for each vector, and two more.
  Vector Free(int index) const { return Register(2 * count() + index); }

  bool holds_masks() const { return lanes() == 16; }
  Vector Mask(bool high) const { return Register(high ? 31 : 30); }
  Xbyak::Address MaskInMemory(bool high) { return ptr[rip + (high ? high_halves_ : low_halves_)]; }

  template <class Visit>
  void ForEachSum(const Visit& visit) const {
    for (int i = 0; i < count(); ++i) visit(i / tile_.vectors, i % tile_.vectors);
  }

  static Xbyak::RegExp RowOf(int row, const Reg64& first, const Reg64& fourth, const Reg64& step) {
    const Xbyak::RegExp start(row < 3 ? first : fourth);
    return row % 3 == 0 ? start : start + step * (row % 3);
  }

  // One row is bound by memory. These help on Zen 3, while on Zen 4 they only disturb the processor's own prefetching.
  void Prefetch(int first, int bytes) {
    constexpr int kAhead = 2048;
    if (lanes() == 16) return;
    for (int at = first; at < first + bytes; at += kCacheLine) prefetcht0(ptr[kWeights + (at + kAhead)]);
  }

  void LoadCodes(const Vector& to, const Xbyak::Address& from, bool high) {
    if (holds_masks()) {
      vandps(to, Mask(high), from);
    } else {
      vmovups(to, from);
      vandps(to, to, MaskInMemory(high));
    }
    if (high && !sums_bytes()) vpsrld(to, to, 4);
  }

  // Without VNNI, a chunk's products are summed in 16 bits, which 8 * 2 * 15 * 128 fits.
  void WriteDots(int codes_row, bool high) {
    if (high) Prefetch(codes_row * row_bytes_, tile_.vectors * unit().vector_bytes());
    for (int vector = 0; vector < tile_.vectors; ++vector) {
      LoadCodes(Free(vector), ptr[kWeights + codes_row * row_bytes_ + vector * unit().vector_bytes()], high);
    }
    const bool is_first = high && codes_row == 0;
    const int quad = 2 * codes_row + (high ? 1 : 0);
    const Vector left = Free(tile_.vectors);
    const Vector products = Free(tile_.vectors + 1);
    ForEachSum([&](int row, int vector) {
      const Vector dots = Dots(row, vector);
      if (vector == 0) vbroadcastss(left, ptr[RowOf(row, kCodes, kLaterCodes, kDepth) + quad * kWordBytes]);
      if (sums_bytes()) {
        if (is_first) vxorps(dots, dots, dots);
        return vpdpbusd(dots, Free(vector), left, SumEncoding());
      }
      vpmaddubsw(is_first ? dots : products, Free(vector), left);
      if (!is_first) vpaddw(dots, dots, products);
    });
  }

  // AVX-512 broadcasts within an instruction.
  template <class Use>
  void WithBroadcast(const Xbyak::RegExp& from, const Vector& spare, const Use& use) {
    if (lanes() == 16) return use(ptr_b[from]);
    vbroadcastss(spare, ptr[from]);
    use(spare);
  }

  void WriteScaling() {
    const Vector scales = Free(0);
    const Vector zeros = Free(1);
    const Vector factor = Free(2);
    for (int vector = 0; vector < tile_.vectors; ++vector) {
      const Xbyak::RegExp header = kHeader + vector * header_vector_;
      LoadFloats(tile_.header, scales, ptr[header]);
      if (tile_.has_zeros) LoadFloats(tile_.header, zeros, ptr[header + unit().panel_vectors() * header_vector_]);
      for (int row = 0; row < tile_.rows; ++row) {
        const Vector dots = Dots(row, vector);
        const Xbyak::RegExp factors = RowOf(row, kFactors, kLaterFactors, kFactorBytes);
        if (!sums_bytes()) vpmaddwd(dots, dots, ptr[rip + ones_]);
        vcvtdq2ps(dots, dots);
        WithBroadcast(factors + offsetof(ChunkFactors, sum), factor, [&](const Xbyak::Operand& sum) {
          tile_.has_zeros ? vfnmadd231ps(dots, zeros, sum) : vsubps(dots, dots, sum);
        });
        WithBroadcast(factors + offsetof(ChunkFactors, scale), factor,
                      [&](const Xbyak::Operand& scale) { vmulps(factor, scales, scale); });
        vfmadd231ps(Sum(row, vector), dots, factor);
      }
    }
  }

  RoundedTile tile_;
  int row_bytes_;
  int header_vector_;  // In bytes.
  Xbyak::Label low_halves_;
  Xbyak::Label high_halves_;
  Xbyak::Label ones_;
};

}  // namespace

std::string AssembleRoundedLoop(X86Unit unit, RoundedTile tile) {
  const int most_rows = MostRoundedRows(unit.lanes);
  const bool fits =
      tile.vectors == 2 ? tile.rows <= most_rows : tile.vectors == unit.panel_vectors() && tile.rows <= most_rows / 2;
  return fits ? RoundedWriter(unit, tile).Write() : std::string();
}

}  // namespace opexpand::products
