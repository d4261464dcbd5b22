// The loop of a MatrixPass.
#include <array>
#include <cstddef>

#include <xbyak/xbyak_util.h>

#include "opexpand/kernels/products/x86/product_assembler.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

using Xbyak::Reg64;
using namespace Xbyak::util;

// Where the current run of each row ends.
constexpr std::array kEnds = {r8, r9, r10, r11, r12, r13};
constexpr Reg64 kAt = rax;  // From there; it counts up to 0.
constexpr Reg64 kRight = rbx;
constexpr Reg64 kRightStep = rcx;
constexpr Reg64 kAhead = rdx;
constexpr Reg64 kRun = rsi;
constexpr Reg64 kWordsLeft = r14;
constexpr Reg64 kPanelBytes = r15;
constexpr Reg64 kSpare = rbp;

class MatrixWriter : public ProductAssembler {
 public:
  MatrixWriter(X86Unit unit, Arithmetic arithmetic, int rows, int vectors)
      : ProductAssembler(unit),
        stored_(arithmetic == Arithmetic::kByFloat16    ? DType::kFloat16
                : arithmetic == Arithmetic::kByBFloat16 ? DType::kBFloat16
                                                        : DType::kFloat32),
        is_paired_(arithmetic == Arithmetic::kPairedFloats),
        arithmetic_(IsHalf(stored_) || is_paired_ ? Arithmetic::kFloats : arithmetic),
        rows_(rows),
        vectors_(vectors) {}

  std::string Write() && {
    Xbyak::Label summed;
    Xbyak::Label partial;
    Enter();
    is_paired_ ? StartPairedSums() : ClearSums();
    mov(kWordsLeft, Field(offsetof(MatrixPass, words)));
    test(kWordsLeft, kWordsLeft);
    jz(summed);
    WriteRuns();
    L(summed);
    if (is_paired_) ScalePairedSums();
    mov(rcx, Field(offsetof(MatrixPass, last_lanes)));
    cmp(rcx, lanes());
    jb(partial);
    WriteResults(false);
    L(partial);
    WriteMask();
    WriteResults(true);
    align(kCacheLine, false);
    L(ones_);
    for (int i = 0; i < lanes(); ++i) dd(0x00010001);
    L(masks_);
    for (int i = 0; i < 16; ++i) dd(i < 8 ? ~0U : 0);
    return Code();
  }

 private:
  Vector Sum(int row, int vector) const { return Register(row * vectors_ + vector); }
  Vector Free(int index) const { return Register(rows_ * vectors_ + index); }

  void ClearSums() {
    for (int i = 0; i < rows_ * vectors_; ++i) vxorps(Register(i), Register(i), Register(i));
  }

  // Calls combine(sum, the row's term, the columns' terms) with the first of the two terms, or the second.
  template <class Combine>
  void WithPairedTerms(int term, const Combine& combine) {
    mov(rax, Field(offsetof(MatrixPass, b)));
    for (int v = 0; v < vectors_; ++v) {
      vmovups(Free(v), ptr[rax + ((term - 2) * unit().panel_vectors() + v) * unit().vector_bytes()]);
    }
    mov(rax, Field(offsetof(MatrixPass, a)));
    mov(rcx, Field(offsetof(MatrixPass, rows)));
    for (int row = 0; row < rows_; ++row) {
      mov(rdx, ptr[rcx + row * sizeof(int64_t)]);
      vpbroadcastd(Free(vectors_), ptr[rax + rdx + (term - 2) * kWordBytes]);
      for (int v = 0; v < vectors_; ++v) combine(Sum(row, v), Free(vectors_), Free(v));
    }
  }

  void StartPairedSums() {
    WithPairedTerms(0, [&](const Vector& sum, const Vector& row, const Vector& columns) { vaddps(sum, row, columns); });
  }

  // One scale at a time, since their product could overflow where no result does.
  void ScalePairedSums() {
    WithPairedTerms(1, [&](const Vector& sum, const Vector& row, const Vector& columns) {
      vmulps(sum, sum, columns);
      vmulps(sum, sum, row);
    });
  }

  void WriteRuns() {
    Xbyak::Label next_run;
    Xbyak::Label next_word;
    mov(kRight, Field(offsetof(MatrixPass, b)));
    mov(kRightStep, Field(offsetof(MatrixPass, row_bytes)));
    mov(kPanelBytes, Field(offsetof(MatrixPass, panel_bytes)));
    mov(kAhead, Field(offsetof(MatrixPass, ahead)));
    mov(kRun, Field(offsetof(MatrixPass, runs)));
    mov(kSpare, Field(offsetof(MatrixPass, skipped)));
    L(next_run);
    mov(kAt, Field(offsetof(MatrixPass, run_words)));
    sub(kAt, kSpare);
    cmp(kAt, kWordsLeft);
    cmova(kAt, kWordsLeft);
    sub(kWordsLeft, kAt);
    add(kSpare, kAt);
    shl(kSpare, 2);
    add(kSpare, ptr[kRun]);
    add(kSpare, Field(offsetof(MatrixPass, a)));
    mov(kEnds[0], Field(offsetof(MatrixPass, rows)));
    for (int row = rows_ - 1; row >= 0; --row) {
      mov(kEnds[row], ptr[kEnds[0] + row * sizeof(int64_t)]);
      add(kEnds[row], kSpare);
    }
    imul(kAt, kAt, -kWordBytes);
    mov(kSpare, Field(offsetof(MatrixPass, ahead_step)));
    // The fourth panel has no address of two registers.
    if (vectors_ > 3 * unit().panel_vectors()) lea(kEnds.back(), ptr[kPanelBytes + kPanelBytes * 2]);
    L(next_word);
    prefetcht1(ptr[kAhead]);
    is_paired_ ? WritePairedProducts() : WriteProducts();
    add(kRight, kRightStep);
    add(kAhead, kSpare);
    add(kAt, kWordBytes);
    jnz(next_word);
    xor_(kSpare, kSpare);
    add(kRun, sizeof(int64_t));
    test(kWordsLeft, kWordsLeft);
    jnz(next_run);
  }

  Xbyak::Address RightVector(int vector) const {
    const int panel = vector / unit().panel_vectors();
    const Xbyak::RegExp first = kRight + ByteWidth(stored_) * lanes() * (vector % unit().panel_vectors());
    return ptr[panel == 0 ? first : panel == 3 ? first + kEnds.back() : first + kPanelBytes * panel];
  }

  // The factor with fewer vectors stays in registers, and the other passes through one.
  void WriteProducts() {
    const bool holds_left = rows_ < vectors_;
    const int held = holds_left ? rows_ : vectors_;
    const auto load = [&](bool is_left, int index, const Vector& to) {
      is_left ? vbroadcastss(to, ptr[kEnds[index] + kAt]) : LoadFloats(stored_, to, RightVector(index));
    };
    for (int i = 0; i < held; ++i) load(holds_left, i, Free(i));
    const Vector passing = Free(held);
    for (int j = 0; j < (holds_left ? vectors_ : rows_); ++j) {
      load(!holds_left, j, passing);
      for (int i = 0; i < held; ++i) {
        holds_left ? AddProduct(Sum(i, j), Free(i), passing, Free(held + 1))
                   : AddProduct(Sum(j, i), passing, Free(i), Free(held + 1));
      }
    }
  }

  // Unlike vbroadcastss, vpbroadcastd takes no turn of a Zen 4's vector units, which are all busy here.
  void WritePairedProducts() {
    const auto right = [&](int third, int vector) { return Free(4 + third % 2 * vectors_ + vector); };
    const auto load_right = [&](int third) {
      for (int v = 0; v < vectors_; ++v) {
        vmovups(right(third, v), ptr[kRight + (third * unit().panel_vectors() + v) * unit().vector_bytes()]);
      }
    };
    const auto load_left = [&](int third, int row) {
      vpbroadcastd(Free(third % 2), ptr[kEnds[row] + kAt + third * kPairedSteps * kWordBytes]);
    };
    for (const int line : {1, 2}) prefetcht1(ptr[kAhead + line * kCacheLine]);
    for (const int third : {0, 1}) load_right(third);
    for (int row = 0; row < rows_; ++row) {
      for (const int third : {0, 1}) load_left(third, row);
      for (int v = 0; v < vectors_; ++v) {
        vaddps(Free(2), Free(0), right(1, v));
        vaddps(Free(3), Free(1), right(0, v));
        vfmadd231ps(Sum(row, v), Free(2), Free(3));
      }
    }
    load_right(2);
    for (int row = 0; row < rows_; ++row) {
      load_left(2, row);
      for (int v = 0; v < vectors_; ++v) vfmadd231ps(Sum(row, v), Free(0), right(2, v));
    }
  }

  void AddProduct(const Vector& sum, const Vector& left, const Vector& right, const Vector& spare) {
    if (arithmetic_ == Arithmetic::kFloats) return vfmadd231ps(sum, left, right);
    if (arithmetic_ == Arithmetic::kInts) {
      vpmulld(spare, left, right);
    } else if (arithmetic_ == Arithmetic::kPairs) {
      if (sums_bytes()) return vpdpwssd(sum, left, right, SumEncoding());
      vpmaddwd(spare, left, right);
    } else {
      if (sums_bytes()) return vpdpbusd(sum, left, right, SumEncoding());
      vpmaddubsw(spare, left, right);
      vpmaddwd(spare, spare, ptr[rip + ones_]);
    }
    vpaddd(sum, sum, spare);
  }

  // For the count of lanes in rcx.
  void WriteMask() {
    if (lanes() == 16) {
      mov(eax, 1);
      shl(eax, cl);
      dec(eax);
      return kmovw(k1, eax);
    }
    lea(rax, ptr[rip + masks_]);
    neg(rcx);
    vmovups(Free(0), ptr[rax + rcx * 4 + unit().vector_bytes()]);
  }

  template <class Visit>
  void ForEachSum(size_t start, size_t step, bool is_partial, const Visit& visit) {
    mov(rax, Field(start));
    for (int row = 0; row < rows_; ++row) {
      if (row > 0) add(rax, Field(step));
      for (int vector = 0; vector < vectors_; ++vector) {
        visit(Sum(row, vector), ptr[rax + vector * unit().vector_bytes()], is_partial && vector + 1 == vectors_);
      }
    }
  }

  void WriteResults(bool is_partial) {
    Xbyak::Label store;
    cmp(Field(offsetof(MatrixPass, earlier)), 0);
    je(store);
    ForEachSum(offsetof(MatrixPass, earlier), offsetof(MatrixPass, earlier_row), is_partial,
               [&](const Vector& sum, const Xbyak::Address& from, bool is_masked) {
                 const Vector earlier = Free(1);
                 if (!is_masked) {
                   vmovups(earlier, from);
                 } else {
                   lanes() == 16 ? vmovups(earlier | k1 | T_z, from) : vmaskmovps(earlier, Free(0), from);
                 }
                 arithmetic_ == Arithmetic::kFloats ? vaddps(sum, sum, earlier) : vpaddd(sum, sum, earlier);
               });
    L(store);
    ForEachSum(offsetof(MatrixPass, c), offsetof(MatrixPass, c_row), is_partial,
               [&](const Vector& sum, const Xbyak::Address& to, bool is_masked) {
                 if (!is_masked) return vmovups(to, sum);
                 lanes() == 16 ? vmovups(to | k1, sum) : vmaskmovps(to, Free(0), sum);
               });
    Leave();
  }

  DType stored_;  // Of the right factor; float32 stands for any word.
  bool is_paired_;
  Arithmetic arithmetic_;
  int rows_;
  int vectors_;
  Xbyak::Label ones_;
  Xbyak::Label masks_;
};

}  // namespace

X86Unit UnitOf(int lanes) {
  static const Cpu kProcessor;
  if (lanes == 8 && kProcessor.has(Cpu::tAVX_VNNI)) return {lanes, X86Unit::kVex};
  // AMD's cores have two adders beside their two multipliers; Intel's share their ports.
  return {lanes, kProcessor.has(Cpu::tAVX512_VNNI) && kProcessor.has(Cpu::tAVX512VL) ? X86Unit::kEvex : X86Unit::kNone,
          lanes == 16 && kProcessor.has(Cpu::tAMD)};
}

std::string AssembleMatrixLoop(X86Unit unit, Arithmetic arithmetic, int rows, int vectors) {
  if (arithmetic == Arithmetic::kQuads && unit.byte_sums == X86Unit::kNone) return {};
  const bool is_wide = vectors > unit.panel_vectors();
  if (is_wide && vectors != WideVectors(rows, unit.panel_vectors())) return {};
  if (arithmetic == Arithmetic::kPairedFloats && (!unit.adds_beside_products || is_wide || rows > kMostPairedRows)) {
    return {};
  }
  return MatrixWriter(unit, arithmetic, rows, vectors).Write();
}

}  // namespace opexpand::products
