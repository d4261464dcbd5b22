#include "opexpand/kernels/products/short_floats.h"

#include <algorithm>
#include <cstring>

#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/short_floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

template <class Half>
bool AreExactIn(const float* floats, int64_t count) {
  auto changed = hn::Zero(kTag<float>);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = LoadUpTo(floats + i, count - i);
    changed = hn::Or(changed, hn::Xor(values, hn::PromoteTo(kTag<float>, hn::DemoteTo(kHalfTag<Half>, values))));
  }
  return hn::AllTrue(kTag<int32_t>, hn::Eq(hn::BitCast(kTag<int32_t>, changed), hn::Zero(kTag<int32_t>)));
}

bool AreExactHere(DType half, const float* floats, int64_t count) {
  return (half == DType::kFloat16 ? AreExactIn<hwy::float16_t> : AreExactIn<hwy::bfloat16_t>)(floats, count);
}

template <class Half>
void Narrow(const float* floats, int64_t count, void* to) {
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(kHalfTag<Half>, hn::LoadU(kTag<float>, floats + i)), kHalfTag<Half>,
               static_cast<Half*>(to) + i);
  }
}

void NarrowHere(DType half, const float* floats, int64_t count, void* to) {
  (half == DType::kFloat16 ? Narrow<hwy::float16_t> : Narrow<hwy::bfloat16_t>)(floats, count, to);
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {

HWY_EXPORT(AreExactHere);
HWY_EXPORT(NarrowHere);

void ExactTypes::Meet(const void* floats, int64_t count) {
  // Most weights show in their first piece that they need all their bits.
  constexpr int64_t kPiece = 1024;
  for (int64_t i = 0; i < count && narrowest() != DType::kFloat32; i += kPiece) {
    const auto are_exact = [&](DType half) {
      return HWY_DYNAMIC_DISPATCH(AreExactHere)(half, static_cast<const float*>(floats) + i,
                                                std::min(kPiece, count - i));
    };
    bfloat16_ = bfloat16_ && are_exact(DType::kBFloat16);
    float16_ = float16_ && are_exact(DType::kFloat16);
  }
}

void StoreFloatsAs(DType stored, const float* floats, int64_t count, void* to) {
  if (IsHalf(stored)) return HWY_DYNAMIC_DISPATCH(NarrowHere)(stored, floats, count, to);
  std::memcpy(to, floats, count * sizeof(float));
}

}  // namespace opexpand::products
#endif
