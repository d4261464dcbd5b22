#include "opexpand/loops/codegen/x86/loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <utility>

#include "opexpand/loops/codegen/register_plan.h"
#include "opexpand/loops/codegen/x86/assembler.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/coefficients.h"
namespace opexpand::tiles {
namespace {

using enum VectorOp;
using Xbyak::Reg64;
using namespace Xbyak::util;

// The first three are the arguments.
constexpr Reg64 kPlaces = rdi;
constexpr Reg64 kRowCount = rsi;
constexpr Reg64 kColumnCount = rdx;
constexpr Reg64 kRow = r8;
constexpr Reg64 kColumn = rcx;
// The current rows of the first operands in memory. The caller's values of all but the first three must be restored.
constexpr std::array kPointers = {r9, r10, r11, rbx, rbp, r12, r13, r14, r15};
constexpr size_t kFreePointers = 3;

bool FitsInstruction(int64_t bytes) { return std::abs(bytes) < int64_t{1} << 30; }

template <bool is_cosine>
void MendLargeAngles(float* results, const float* angles, int lanes) {
  for (int i = 0; i < lanes; ++i) {
    if (!(std::abs(angles[i]) <= kModerateAngle)) results[i] = is_cosine ? std::cos(angles[i]) : std::sin(angles[i]);
  }
}

// A row is taken by the quick body, several vectors at a time. The careful body takes the vectors that are left, or
// for which the quick one has given up, and then the last elements: under a mask, or one by one.
class LoopWriter : public VectorAssembler {
 public:
  LoopWriter(const Chain& chain, RegisterPlan plan, int lanes)
      : VectorAssembler(lanes), chain_(chain), plan_(std::move(plan)) {
    const auto point_at = [this](const Operand& operand) {
      if (pointers_.size() < kPointers.size() && std::ranges::count(pointers_, operand) == 0) {
        pointers_.push_back(operand);
      }
    };
    for (const Operand& memory : plan_.code.memories) point_at(memory);
    for (const Prefetch& prefetch : chain.prefetches) point_at(prefetch.operand);
    for (const Operand& splat : plan_.code.splats) {
      if (splat.row_bytes != 0) point_at(splat);
    }
    for (const ChainReduction& reduction : chain.reductions) point_at(reduction.result);
    used_pointers_ = pointers_.size();
    for (const Operand& operand : pointers_) {
      if (operand.row_bytes != 0 && used_pointers_ < kPointers.size()) {
        held_steps_.emplace(operand.row_bytes, kPointers[used_pointers_++]);
      }
    }
  }

  std::string Write() && {
    Xbyak::Label next_row;
    Xbyak::Label row_is_done;
    Enter();
    align(kCacheLine);
    L(next_row);
    StartRow();
    WriteLoop(plan_.code.quick, plan_.quick);
    // The rest lies out of the way, since a short row would spend half its time on jumping over it.
    cmp(kColumn, kColumnCount);
    jne(careful_);
    FoldReductions();
    L(row_is_done);
    set_reach(Reach::kFirstLane);
    FinishRow();
    jb(next_row);
    Leave();
    set_reach(Reach::kWhole);
    L(careful_);
    if (plan_.careful.vectors > 1 && plan_.code.careful != plan_.code.quick) {
      WriteLoop(plan_.code.careful, plan_.careful);
    }
    WriteLoop(plan_.code.careful, plan_.single);
    if (has_masks()) WriteLastLanes();
    FoldReductions();
    set_reach(Reach::kFirstLane);
    WriteLoop(plan_.code.careful, plan_.single);
    jmp(row_is_done);
    align(sizeof(uint32_t), false);
    L(constants_);
    for (const uint32_t bits : plan_.code.constants) dd(bits);
    ready();
    return {reinterpret_cast<const char*>(getCode()), getSize()};
  }

 private:
  // The stack holds a copy of each splat, and then the last argument.
  int StackBytes() const { return static_cast<int>((plan_.code.splats.size() + 3) / 2 * sizeof(uint64_t)); }
  Xbyak::Address RowBytesTable() const { return ptr[rsp + (StackBytes() - sizeof(uint64_t))]; }
  Xbyak::Address InTable(const Reg64& table, int64_t step) const { return ptr[table + (step - 1) * sizeof(int64_t)]; }
  // Returns the register that holds them.
  Reg64 RowBytesOf(const Operand& operand) {
    if (const auto held = held_steps_.find(operand.row_bytes); held != held_steps_.end()) return held->second;
    mov(rax, RowBytesTable());
    mov(rax, InTable(rax, operand.row_bytes));
    return rax;
  }
  Xbyak::Address HomeOf(VectorValue uniform) {
    const int offset = uniform.index * static_cast<int>(sizeof(float));
    return uniform.kind == VectorValue::kSplat ? ptr[rsp + offset] : ptr[rip + constants_ + offset];
  }
  Xbyak::Address Place(const Operand& operand) const { return ptr[kPlaces + operand.place * sizeof(void*)]; }

  // Leaves the address of the operand's current row in rax.
  void LocateRow(const Operand& operand) {
    if (operand.row_bytes == 0) return mov(rax, Place(operand));
    mov(rax, RowBytesOf(operand));
    imul(rax, kRow);
    add(rax, Place(operand));
  }

  // The register that holds the address of the operand's current row.
  Reg64 RowOf(const Operand& operand) {
    const auto found = std::ranges::find(pointers_, operand);
    if (found != pointers_.end()) return kPointers[found - pointers_.begin()];
    LocateRow(operand);
    return rax;
  }

  void FetchSplats(bool per_row) {
    for (int i = 0; i < std::ssize(plan_.code.splats); ++i) {
      if ((plan_.code.splats[i].row_bytes != 0) != per_row) continue;
      const VectorValue splat = {VectorValue::kSplat, i};
      const Vector resident = Register(plan_.residents.contains(splat) ? plan_.residents.at(splat) : 0);
      vbroadcastss(resident, ptr[RowOf(plan_.code.splats[i])]);
      if (!plan_.residents.contains(splat) || std::ranges::count(plan_.code.normal_splats, i) > 0) {
        vmovss(HomeOf(splat), Xbyak::Xmm(resident.getIdx()));
      }
    }
  }

  void Enter() {
    endbr64();
    for (size_t i = kFreePointers; i < used_pointers_; ++i) push(kPointers[i]);
    sub(rsp, StackBytes());
    mov(RowBytesTable(), rcx);
    for (const auto& [step, held] : held_steps_) mov(held, InTable(rcx, step));
    for (size_t i = 0; i < pointers_.size(); ++i) mov(kPointers[i], Place(pointers_[i]));
    for (const auto& [uniform, index] : plan_.residents) {
      if (uniform.kind == VectorValue::kConstant) vbroadcastss(Register(index), HomeOf(uniform));
    }
    FetchSplats(false);
    xor_(kRow, kRow);
  }

  void Leave() {
    add(rsp, StackBytes());
    for (size_t i = used_pointers_; i-- > kFreePointers;) pop(kPointers[i]);
    vzeroupper();
    ret();
  }

  void StartRow() {
    FetchSplats(true);
    for (size_t i = 0; i < chain_.reductions.size(); ++i) {
      const bool is_sum = chain_.reductions[i].is_sum;
      const Vector zeros = Register(plan_.accumulators[i] + (is_sum ? 0 : 1));
      vxorps(zeros, zeros, zeros);
      if (is_sum) continue;
      const Vector minus_infinity = Register(plan_.accumulators[i]);
      Binary(kEqualInt, minus_infinity, zeros, zeros);
      Unary(kShiftLeft, minus_infinity, minus_infinity, 23);
    }
    xor_(kColumn, kColumn);

    for (const int splat : plan_.code.normal_splats) {
      // Adding 1 to an exponent of all zeros or all ones leaves its upper 7 bits 0.
      mov(eax, HomeOf({VectorValue::kSplat, splat}));
      add(eax, 1 << 23);
      test(eax, 0x7F << 24);
      jz(careful_);
    }
    for (const VectorInstruction& store : plan_.code.quick) {
      if (!store.streams) continue;
      test(RowOf(plan_.code.memories[store.in[1].index]), lanes() * MemoryWidth(store.op) - 1);
      jnz(careful_);
    }
  }

  void FoldReductions() {
    for (size_t i = 0; i < chain_.reductions.size(); ++i) {
      Fold(chain_.reductions[i].is_sum ? kAdd : kMax, Register(plan_.accumulators[i]));
      if (!chain_.reductions[i].is_sum) Fold(kOr, Register(plan_.accumulators[i] + 1));
    }
  }

  // Ends by comparing the next row with their count.
  void FinishRow() {
    for (size_t i = 0; i < chain_.reductions.size(); ++i) {
      const Vector result = Register(plan_.accumulators[i]);
      if (!chain_.reductions[i].is_sum) vorps(result, result, Register(plan_.accumulators[i] + 1));
      vmovss(ptr[RowOf(chain_.reductions[i].result)], result);
    }
    for (size_t i = 0; i < pointers_.size(); ++i) {
      if (pointers_[i].row_bytes != 0) add(kPointers[i], RowBytesOf(pointers_[i]));
    }
    inc(kRow);
    cmp(kRow, kRowCount);
  }

  void WriteLoop(const VectorBody& body, const RegisterPlan::Body& registers) {
    const int elements = reach() == Reach::kFirstLane ? 1 : registers.vectors * lanes();
    const auto compare_next_end = [&] {
      lea(rax, ptr[kColumn + elements]);
      cmp(rax, kColumnCount);
    };
    Xbyak::Label again;
    Xbyak::Label done;
    compare_next_end();
    ja(done);
    L(again);
    if (registers.vectors > 1) WritePrefetches(elements);
    WriteBody(body, registers);
    add(kColumn, elements);
    compare_next_end();
    jbe(again);
    L(done);
  }

  void WriteLastLanes() {
    // A masked store holds up the loads of the next row, for as long as so many single elements take.
    constexpr int kFewElements = 4;
    Xbyak::Label done;
    mov(rax, kColumnCount);
    sub(rax, kColumn);
    cmp(rax, kFewElements);
    jbe(done);
    // The column's last bits are 0, so the two differ by the count's.
    mov(eax, -1);
    xor_(kColumn, kColumnCount);
    bzhi(rax, rax, kColumn);
    xor_(kColumn, kColumnCount);
    kmovw(k2, eax);
    set_reach(Reach::kLeading);
    WriteBody(plan_.code.careful, plan_.single);
    set_reach(Reach::kWhole);
    mov(kColumn, kColumnCount);
    L(done);
  }

  void WriteBody(const VectorBody& body, const RegisterPlan::Body& registers) {
    registers_ = &registers;
    for (size_t i = 0; i < body.size(); ++i) WriteInstruction(body[i], registers.firsts[i]);
  }

  void WritePrefetches(int elements) {
    for (const auto& [operand, ahead] : chain_.prefetches) {
      if (!FitsInstruction(ahead)) continue;
      const Reg64 row = RowOf(operand);
      for (int bytes = 0; bytes < elements * 4; bytes += kCacheLine) prefetcht0(ptr[row + kColumn * 4 + ahead + bytes]);
    }
  }

  // Of the loop's vector k.
  Xbyak::Address AddressOf(VectorValue memory, int k, int width = 4) {
    const Operand& operand = plan_.code.memories[memory.index];
    const Xbyak::RegExp start = RowOf(operand) + k * lanes() * width;
    return ptr[operand.is_block ? start : start + kColumn * width];
  }

  // What has no register of its own goes to the scratch register. A uniform value is there from k = 0 on.
  Vector InRegister(VectorValue value, int k, int scratch) {
    if (value.kind == VectorValue::kResult) return Register(registers_->firsts[value.index] + k);
    if (plan_.residents.contains(value)) return Register(plan_.residents.at(value));
    if (value.kind == VectorValue::kMemory) Load(kMove, Register(scratch), AddressOf(value, k));
    if (value.is_uniform() && k == 0) vbroadcastss(Register(scratch), HomeOf(value));
    return Register(scratch);
  }

  void WriteInstruction(const VectorInstruction& instruction, int first_result) {
    if (instruction.op >= kSum) return WriteAcrossVectors(instruction);
    if (instruction.op == kSinIfLarge || instruction.op == kCosIfLarge)
      return WriteLargeAngles(instruction, first_result);
    for (int k = 0; k < registers_->vectors; ++k) WriteForVector(instruction, k, Register(first_result + k));
  }

  void WriteLargeAngles(const VectorInstruction& instruction, int first_result) {
    for (int k = 0; k < registers_->vectors; ++k) {
      const Vector moderate = InRegister(instruction.in[0], k, 0);
      const Vector angle = InRegister(instruction.in[1], k, 0);
      Xbyak::Label large;
      Xbyak::Label done;
      LargestMagnitude({&angle, 1});
      JumpIfAnyGreaterInt(Register(0), InRegister(instruction.in[2], 0, 1), large);
      jmp(done);
      L(large);
      CallOnLanes(instruction.op == kCosIfLarge ? MendLargeAngles<true> : MendLargeAngles<false>, moderate, angle);
      L(done);
      Unary(kMove, Register(first_result + k), moderate, 0);
    }
  }

  void WriteAcrossVectors(const VectorInstruction& instruction) {
    std::vector<Vector> values(registers_->vectors);
    for (int k = 0; k < registers_->vectors; ++k) values[k] = InRegister(instruction.in[0], k, 0);
    if (instruction.op != kGuard) {
      return Accumulate(instruction.op, Register(plan_.accumulators[instruction.number]), values);
    }
    LargestMagnitude(values);
    JumpIfAnyGreaterInt(Register(0), InRegister(instruction.in[1], 0, 1), careful_);
  }

  void WriteForVector(const VectorInstruction& instruction, int k, const Vector& result) {
    const auto& [op, in, number, streams] = instruction;
    if (op <= kMove && in[0].kind == VectorValue::kMemory) {
      return Load(op, result, AddressOf(in[0], k, MemoryWidth(op)));
    }
    const Vector a = InRegister(in[0], k, 0);
    if (!HasResult(op)) return Store(op, AddressOf(in[1], k, MemoryWidth(op)), a, streams);
    if (in[1].kind == VectorValue::kNone) return Unary(op, result, a, number);
    if (op != kMulAdd && in[1].kind == VectorValue::kMemory && reach() == Reach::kWhole) {
      return Binary(op, result, a, AddressOf(in[1], k));
    }
    const Vector b = InRegister(in[1], k, 1);
    if (op != kMulAdd) return Binary(op, result, a, b);
    MulAdd(result, a, b, InRegister(in[2], k, in[0].kind == VectorValue::kResult ? 0 : 1));
  }

  const Chain& chain_;
  const RegisterPlan plan_;
  std::vector<Operand> pointers_;        // What each of kPointers points at.
  std::map<int64_t, Reg64> held_steps_;  // The next ones hold row bytes, as far as they go.
  size_t used_pointers_;
  const RegisterPlan::Body* registers_ = nullptr;  // Of the loop at hand.
  Xbyak::Label careful_;
  Xbyak::Label constants_;
};

}  // namespace

std::string AssembleX86Loops(const Chain& chain, int lanes, int64_t columns) {
  std::optional<RegisterPlan> plan = PlanRegisters(chain, lanes == 16 ? 32 : 16, columns / lanes);
  if (!plan) return {};
  return LoopWriter(chain, std::move(*plan), lanes).Write();
}

}  // namespace opexpand::tiles
