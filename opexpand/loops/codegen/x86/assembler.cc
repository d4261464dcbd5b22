#include "opexpand/loops/codegen/x86/assembler.h"

#include <array>
#include <stdexcept>

namespace opexpand::tiles {
namespace {

using enum VectorOp;

// Immediates of the instruction set.
constexpr uint8_t kRoundToNearest = 0;
constexpr uint8_t kRoundDownQuietly = 9;
constexpr uint8_t kRoundToEvenQuietly = 8;
constexpr uint8_t kAllOnes = 0xFF;
constexpr uint8_t kSwapPairs = 0x4E;
constexpr uint8_t kSwapNeighbours = 0xB1;

// Plain memory that grows with the code, which is copied before it runs.
struct HeapAllocator : Xbyak::Allocator {
  bool useProtect() const override { return false; }
};

Xbyak::Allocator* Heap() {
  static HeapAllocator heap;
  return &heap;
}

[[noreturn]] void ThrowMisplaced() { throw std::logic_error("a vector op was given to the wrong encoder"); }

}  // namespace

int MemoryWidth(VectorOp op) {
  if (op == kLoadInt8 || op == kLoadUInt8 || op == kStoreUInt8) return 1;
  return op == kLoadFloat16 || op == kLoadUInt16 || op == kStoreFloat16 || op == kStoreUInt16 ? 2 : 4;
}

VectorAssembler::VectorAssembler(int lanes)
    : CodeGenerator(Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::AutoGrow, Heap()), lanes_(lanes) {
  setDefaultJmpNEAR(true);
}

VectorAssembler::Vector VectorAssembler::Register(int index) const { return Narrowed(index, 4); }

VectorAssembler::Vector VectorAssembler::Narrowed(int index, int width) const {
  const int bytes = is_scalar() ? width : lanes_ * width;
  return {bytes == 64 ? Xbyak::Operand::ZMM : bytes == 32 ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, index};
}

void VectorAssembler::Load(VectorOp op, const Vector& whole, const Xbyak::Address& from) {
  const Vector to = is_masked() ? whole | k2 | T_z : whole;
  if (op == kMove) return is_scalar() ? vmovss(to, from) : vmovups(to, from);
  if (is_scalar()) {
    const Xbyak::Address element = (MemoryWidth(op) == 2 ? word : byte)[from.getRegExp()];
    op == kLoadInt8 ? movsx(eax, element) : movzx(eax, element);
    vmovd(to, eax);
    if (op == kLoadFloat16) vcvtph2ps(to, to);
    return;
  }
  switch (op) {
    case kLoadFloat16: return vcvtph2ps(to, from);
    case kLoadUInt16: return vpmovzxwd(to, from);
    case kLoadInt8: return vpmovsxbd(to, from);
    case kLoadUInt8: return vpmovzxbd(to, from);
    default: ThrowMisplaced();
  }
}

void VectorAssembler::Pack(VectorOp op, const Vector& to, const Vector& from) {
  if (op == kStoreFloat16) return vcvtps2ph(to, from, kRoundToNearest);
  if (is_scalar()) return vmovaps(to, from);
  if (has_masks()) return op == kStoreUInt16 ? vpmovdw(to, from) : vpmovdb(to, from);
  // These saturate.
  const Xbyak::Ymm fitting(op == kStoreUInt8 ? 1 : from.getIdx());
  if (op == kStoreUInt8) {
    vpslld(fitting, from, 24);
    vpsrld(fitting, fitting, 24);
  }
  vextracti128(to, fitting, 1);
  vpackusdw(to, Xbyak::Xmm(fitting.getIdx()), to);
  if (op == kStoreUInt8) vpackuswb(to, to, to);
}

void VectorAssembler::Store(VectorOp op, const Xbyak::Address& to, const Vector& from, bool streams) {
  const int width = MemoryWidth(op);
  const Vector packed = op == kStore ? from : Narrowed(0, width);
  if (op != kStore) Pack(op, packed, from);
  if (is_masked()) {
    return width == 1 ? vmovdqu8(to | k2, packed) : width == 2 ? vmovdqu16(to | k2, packed) : vmovups(to | k2, packed);
  }
  switch (is_scalar() ? width : lanes_ * width) {
    case 1: return vpextrb(to, packed, 0);
    case 2: return vpextrw(to, packed, 0);
    case 4: return vmovss(to, packed);
    case 8: return vmovq(to, packed);
    default: return streams ? vmovntps(to, packed) : vmovups(to, packed);
  }
}

void VectorAssembler::Unary(VectorOp op, const Vector& to, const Vector& a, int number) {
  switch (op) {
    case kMove: return vmovaps(to, a);
    case kSqrt: return vsqrtps(to, a);
    case kRound: return has_masks() ? vrndscaleps(to, a, kRoundToEvenQuietly) : vroundps(to, a, kRoundToEvenQuietly);
    case kFloor: return has_masks() ? vrndscaleps(to, a, kRoundDownQuietly) : vroundps(to, a, kRoundDownQuietly);
    case kIntToFloat: return vcvtdq2ps(to, a);
    case kTruncate: return vcvttps2dq(to, a);
    case kToNearest: return vcvtps2dq(to, a);
    case kShiftLeft: return vpslld(to, a, number);
    case kShiftRight: return vpsrld(to, a, number);
    default: ThrowMisplaced();
  }
}

void VectorAssembler::Binary(VectorOp op, const Vector& to, const Vector& a, const Xbyak::Operand& b) {
  switch (op) {
    case kAdd: return vaddps(to, a, b);
    case kSub: return vsubps(to, a, b);
    case kMul: return vmulps(to, a, b);
    case kDiv: return vdivps(to, a, b);
    case kMax: return vmaxps(to, a, b);
    case kMin: return vminps(to, a, b);
    case kAnd: return vandps(to, a, b);
    case kOr: return vorps(to, a, b);
    case kXor: return vxorps(to, a, b);
    case kAndNot: return vandnps(to, a, b);
    case kAddInt: return vpaddd(to, a, b);
    case kSubInt: return vpsubd(to, a, b);
    case kMulInt: return vpmulld(to, a, b);
    case kMaxInt: return vpmaxsd(to, a, b);
    case kMinInt: return vpminsd(to, a, b);
    default: return Compare(op, to, a, b);
  }
}

void VectorAssembler::Compare(VectorOp op, const Vector& to, const Vector& a, const Xbyak::Operand& b) {
  const auto compare_into = [&](const auto& result) {
    switch (op) {
      case kEqual: return vcmpeqps(result, a, b);
      case kLess: return vcmpltps(result, a, b);
      case kUnordered: return vcmpunordps(result, a, b);
      case kEqualInt: return vpcmpeqd(result, a, b);
      case kGreaterInt: return vpcmpgtd(result, a, b);
      default: ThrowMisplaced();
    }
  };
  if (!has_masks()) return compare_into(to);
  compare_into(k1);
  vpmovm2d(to, k1);
}

void VectorAssembler::MulAdd(const Vector& to, const Vector& a, const Vector& b, const Vector& c) {
  if (to == a || to == b) return vfmadd213ps(to, to == a ? b : a, c);
  if (to != c) vmovaps(to, c);
  vfmadd231ps(to, a, b);
}

// The values are combined apart, so that one turn of the loop waits for the last by a single instruction.
void VectorAssembler::Accumulate(VectorOp op, const Vector& accumulator, std::span<const Vector> values) {
  const Vector scratch = Register(0);
  const VectorOp combine = op == kMaximum ? kMax : kAdd;
  const auto combine_pair = [&](size_t i, const Vector& to) {
    const bool is_single = i + 1 == values.size();
    if (op == kSumSquares) {
      vmulps(to, values[i], values[i]);
      if (!is_single) vfmadd231ps(to, values[i + 1], values[i + 1]);
    } else {
      is_single ? vmovaps(to, values[i]) : Binary(combine, to, values[i], values[i + 1]);
    }
  };
  combine_pair(0, scratch);
  for (size_t i = 2; i < values.size(); i += 2) {
    combine_pair(i, Register(1));
    Binary(combine, scratch, scratch, Register(1));
  }
  Binary(combine, is_masked() ? accumulator | k2 : accumulator, accumulator, scratch);
  if (op != kMaximum) return;

  const Vector nans = Register(accumulator.getIdx() + 1);
  for (size_t i = 0; i < values.size(); i += 2) {
    const Vector& other = values[std::min(i + 1, values.size() - 1)];
    if (has_masks()) {
      vcmpunordps(is_masked() ? k1 | k2 : k1, values[i], other);
      vpternlogd(nans | k1, nans, nans, kAllOnes);
    } else {
      vcmpunordps(scratch, values[i], other);
      vorps(nans, nans, scratch);
    }
  }
}

void VectorAssembler::Fold(VectorOp op, const Vector& lanes) {
  const Xbyak::Ymm half(lanes.getIdx());
  const Xbyak::Xmm four(lanes.getIdx());
  if (has_masks()) {
    vextractf64x4(ymm0, Xbyak::Zmm(lanes.getIdx()), 1);
    Binary(op, half, half, ymm0);
  }
  has_masks() ? vextractf32x4(xmm0, half, 1) : vextractf128(xmm0, half, 1);
  Binary(op, four, four, xmm0);
  for (const uint8_t order : {kSwapPairs, kSwapNeighbours}) {
    vshufps(xmm0, four, four, order);
    Binary(op, four, four, xmm0);
  }
}

// Doubling the bits drops the sign, and needs no constant.
void VectorAssembler::LargestMagnitude(std::span<const Vector> values) {
  const Vector largest = Register(0);
  vpaddd(largest, values[0], values[0]);
  for (const Vector& value : values.subspan(1)) {
    vpaddd(Register(1), value, value);
    vpmaxud(largest, largest, Register(1));
  }
  vpsrld(largest, largest, 1);
}

void VectorAssembler::JumpIfAnyGreaterInt(const Vector& a, const Vector& b, const Xbyak::Label& label) {
  if (has_masks()) {
    vpcmpgtd(k1, a, b);
    kortestw(k1, k1);
  } else {
    vpcmpgtd(Register(0), a, b);
    vmovmskps(eax, Register(0));
    test(eax, eax);
  }
  jnz(label);
}

void VectorAssembler::CallOnLanes(LaneFunction function, const Vector& a, const Vector& b) {
  const std::array saved = {rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp};
  const int vectors = has_masks() ? 32 : 16;
  const int bytes = lanes_ * 4;
  // Whole, since a constant fills its register even while the code works on one lane.
  const auto whole = [this](int index) {
    return Vector(has_masks() ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, index);
  };
  if (is_masked()) kmovw(eax, k2);
  for (const Xbyak::Reg64& pointer : saved) push(pointer);
  mov(rbp, rsp);
  sub(rsp, vectors * bytes);
  and_(rsp, -bytes);
  for (int i = 0; i < vectors; ++i) vmovaps(ptr[rsp + i * bytes], whole(i));
  lea(rdi, ptr[rsp + a.getIdx() * bytes]);
  lea(rsi, ptr[rsp + b.getIdx() * bytes]);
  mov(edx, is_scalar() ? 1 : lanes_);
  mov(rax, reinterpret_cast<uintptr_t>(function));
  vzeroupper();
  call(rax);
  for (int i = 0; i < vectors; ++i) vmovaps(whole(i), ptr[rsp + i * bytes]);
  mov(rsp, rbp);
  for (size_t i = saved.size(); i-- > 0;) pop(saved[i]);
  if (is_masked()) kmovw(k2, eax);
}

}  // namespace opexpand::tiles
