// What the generators of the products' loops share.
#pragma once

#include <string>

#include "opexpand/kernels/products/x86/product_loops.h"
#include "opexpand/loops/codegen/x86/assembler.h"

namespace opexpand::products {

class ProductAssembler : public tiles::VectorAssembler {
 protected:
  explicit ProductAssembler(X86Unit unit) : VectorAssembler(unit.lanes), unit_(unit) {}

  const X86Unit& unit() const { return unit_; }
  bool sums_bytes() const { return unit_.byte_sums != X86Unit::kNone; }
  Xbyak::PreferredEncoding SumEncoding() const {
    return unit_.byte_sums == X86Unit::kVex ? Xbyak::VexEncoding : Xbyak::EvexEncoding;
  }
  // A field of the pass, which is the one argument.
  Xbyak::Address Field(size_t offset) const { return qword[rdi + offset]; }

  // From float32 or a 16-bit float.
  void LoadFloats(DType stored, const Vector& to, const Xbyak::Address& from) {
    if (stored == DType::kFloat32) return vmovups(to, from);
    if (stored == DType::kFloat16) return vcvtph2ps(to, from);
    vpmovzxwd(to, from);
    vpslld(to, to, 16);
  }

  // Between the two, all general registers are free.
  void Enter() {
    endbr64();
    for (const Xbyak::Reg64& kept : {rbx, rbp, r12, r13, r14, r15}) push(kept);
  }
  void Leave() {
    for (const Xbyak::Reg64& kept : {r15, r14, r13, r12, rbp, rbx}) pop(kept);
    vzeroupper();
    ret();
  }

  std::string Code() {
    ready();
    return {reinterpret_cast<const char*>(getCode()), getSize()};
  }

 private:
  X86Unit unit_;
};

}  // namespace opexpand::products
