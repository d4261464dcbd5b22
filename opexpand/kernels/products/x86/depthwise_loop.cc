// The loop of a DepthwisePass.
#include <algorithm>
#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "opexpand/kernels/products/x86/product_assembler.h"
#include "opexpand/loops/layout.h"

namespace opexpand::products {
namespace {

using Xbyak::Reg64;
using namespace Xbyak::util;

constexpr Reg64 kStart = r8;  // The first column that the block's windows see.
constexpr Reg64 kWidth = r9;
constexpr Reg64 kChannels = r10;
constexpr Reg64 kWeights = r11;
constexpr Reg64 kChannel = rbx;
constexpr Reg64 kResultsLeft = rbp;
constexpr Reg64 kTarget = rsi;
constexpr Reg64 kOffset = rcx;  // Of kStart and kChannel, in a row.
constexpr std::array kRows = {r12, r13, r14, r15};
constexpr uint8_t kNotEqual = 4;

// A block of results, for one vector of filters after another. Each lane of a quad holds four bytes of one column that
// its filter meets, and that quad is built once for all the windows that see it.
class DepthwiseWriter : public ProductAssembler {
 public:
  DepthwiseWriter(X86Unit unit, DepthwiseForm form)
      : ProductAssembler(unit),
        form_(form),
        row_bytes_(std::min(form.members, 4)),
        patterns_(std::min(std::max(form.members, 4), form.rows * form.members) / row_bytes_) {}

  std::string Write() && {
    Xbyak::Label next_block;
    Xbyak::Label next_vector;
    Xbyak::Label block_is_done;
    Enter();
    mov(kStart, Field(offsetof(DepthwisePass, start)));
    mov(kWidth, Field(offsetof(DepthwisePass, width)));
    mov(kChannels, Field(offsetof(DepthwisePass, channels)));
    mov(kResultsLeft, Field(offsetof(DepthwisePass, results)));
    mov(kTarget, Field(offsetof(DepthwisePass, c)));
    for (int i = 0; i < patterns_; ++i) vmovups(Pattern(i), ptr[rip + constants_ + (1 + i) * unit().vector_bytes()]);
    for (int i = 1; i < RowsIn(0) && has_masks(); ++i) {
      vpcmpb(Xbyak::Opmask(i), Pattern(i), ptr[rip + constants_], kNotEqual);
    }
    L(next_block);
    mov(kWeights, Field(offsetof(DepthwisePass, weights)));
    xor_(kChannel, kChannel);
    L(next_vector);
    WriteSums();
    WriteResults();
    add(kWeights, (1 + form_.quads() * form_.columns) * unit().vector_bytes());
    lea(rax, ptr[kChannels - lanes()]);
    cmp(kChannel, rax);
    je(block_is_done);
    add(kChannel, lanes());
    cmp(kChannel, rax);
    cmova(kChannel, rax);
    jmp(next_vector);
    L(block_is_done);
    add(kStart, kDepthwiseColumns * form_.stride);
    imul(rax, Field(offsetof(DepthwisePass, c_pixel)), kDepthwiseColumns);
    add(kTarget, rax);
    sub(kResultsLeft, kDepthwiseColumns);
    jg(next_block);
    Leave();
    for (auto& [outside, built] : detours_) {
      L(outside);
      vpbroadcastd(Quad(), dword[rdi + offsetof(DepthwisePass, zeros)]);
      jmp(built);
    }
    WriteConstants();
    return Code();
  }

 private:
  Vector Sum(int result) const { return Register(result); }
  Vector Quad() const { return Register(kDepthwiseColumns); }
  Vector Spare() const { return Register(kDepthwiseColumns + 1); }
  Vector Pattern(int index) const { return Register(kDepthwiseColumns + 2 + index); }
  int first_free() const { return kDepthwiseColumns + 2 + patterns_; }
  bool HoldsWeights(int tap) const { return first_free() + tap < 2 * lanes(); }
  Xbyak::Address WeightsOf(int quad, int tap) const {
    return ptr[kWeights + (1 + quad * form_.columns + tap) * unit().vector_bytes()];
  }
  int FirstRowOf(int quad) const { return 4 * quad / form_.members; }
  int RowsIn(int quad) const { return std::min(4 / row_bytes_, form_.rows - FirstRowOf(quad)); }

  void WriteSums() {
    vpbroadcastd(Spare(), dword[rdi + offsetof(DepthwisePass, zero)]);
    vpmulld(Sum(0), Spare(), ptr[kWeights]);
    for (int i = 1; i < kDepthwiseColumns; ++i) vmovaps(Sum(i), Sum(0));
    mov(kOffset, kStart);
    imul(kOffset, kChannels);
    add(kOffset, kChannel);
    for (int quad = 0; quad < form_.quads(); ++quad) {
      for (int i = 0; i < RowsIn(quad); ++i) {
        mov(kRows[i], Field(offsetof(DepthwisePass, rows) + (FirstRowOf(quad) + i) * sizeof(void*)));
        add(kRows[i], kOffset);
      }
      for (int tap = 0; tap < form_.columns && HoldsWeights(tap); ++tap) {
        vmovups(Register(first_free() + tap), WeightsOf(quad, tap));
      }
      WriteProducts(quad);
    }
  }

  void WriteProducts(int quad) {
    std::map<int, std::vector<std::pair<int, int>>> meetings;
    for (int result = 0; result < kDepthwiseColumns; ++result) {
      for (int tap = 0; tap < form_.columns; ++tap) {
        meetings[result * form_.stride + tap * form_.dilation].emplace_back(result, tap);
      }
    }
    for (const auto& [column, pairs] : meetings) {
      BuildQuad(quad, column);
      for (const auto& [result, tap] : pairs) {
        HoldsWeights(tap) ? vpdpbusd(Sum(result), Quad(), Register(first_free() + tap), SumEncoding())
                          : vpdpbusd(Sum(result), Quad(), WeightsOf(quad, tap), SumEncoding());
      }
    }
  }

  void BuildQuad(int quad, int column) {
    auto& [outside, built] = detours_.emplace_back();
    lea(rax, ptr[kStart + column]);
    cmp(rax, kWidth);
    jae(outside);
    imul(rax, kChannels, column);
    for (int i = 0; i < RowsIn(quad); ++i) {
      const Vector part = i == 0 ? Quad() : Spare();
      lanes() == 16 ? vbroadcasti32x4(Xbyak::Zmm(part.getIdx()), ptr[kRows[i] + rax])
                    : vpbroadcastq(part, qword[kRows[i] + rax]);
      const bool merges = i > 0 && has_masks();
      vpshufb(merges ? Quad() | Xbyak::Opmask(i) : part, part, Pattern(form_.members > 4 ? quad % patterns_ : i));
      if (i > 0 && !merges) vorps(Quad(), Quad(), part);
    }
    if (form_.is_signed) vxorps(Quad(), Quad(), ptr[rip + constants_]);
    L(built);
  }

  void WriteResults() {
    Xbyak::Label done;
    lea(rax, ptr[kTarget + kChannel * kWordBytes]);
    for (int i = 0; i < kDepthwiseColumns; ++i) {
      if (i > 0) {
        cmp(kResultsLeft, i);
        je(done);
        add(rax, Field(offsetof(DepthwisePass, c_pixel)));
      }
      vmovups(ptr[rax], Sum(i));
    }
    L(done);
  }

  // The sign bits, and then the patterns. Each takes a lane's members from a row, into their bytes of the quad.
  void WriteConstants() {
    constexpr int kHighBit = 0x80;
    align(kCacheLine, false);
    L(constants_);
    for (int i = 0; i < unit().vector_bytes(); ++i) db(kHighBit);
    for (int pattern = 0; pattern < patterns_; ++pattern) {
      for (int i = 0; i < unit().vector_bytes(); ++i) {
        const int first_member = i / 4 / form_.members * form_.members;
        const int member = form_.members > 4 ? 4 * pattern + i % 4 : i % 4 - pattern * form_.members;
        db(member >= 0 && member < form_.members ? first_member + member : kHighBit);
      }
    }
  }

  DepthwiseForm form_;
  int row_bytes_;  // That one row gives to a quad.
  int patterns_;
  std::deque<std::pair<Xbyak::Label, Xbyak::Label>> detours_;
  Xbyak::Label constants_;
};

}  // namespace

std::string AssembleDepthwiseLoop(X86Unit unit, DepthwiseForm form) { return DepthwiseWriter(unit, form).Write(); }

}  // namespace opexpand::products
