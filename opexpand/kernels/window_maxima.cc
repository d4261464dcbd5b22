#include "opexpand/kernels/window_maxima.h"

#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/window_maxima.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opexpand::pooling::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// kV vectors of channels. A partial one has only `lanes`.
template <class T, int kV, bool kIsPartial>
HWY_INLINE void OfWindow(const WindowRow& row, TapSpan across, int64_t channel, T* to, size_t lanes = 0) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  hn::Vec<decltype(tag)> maxima[kV];
  auto nans = hn::Zero(tag);
  const T* const corner = static_cast<const T*>(row.image) + channel;
  const auto load = [&](int64_t y, int64_t x, int v) HWY_ATTR {
    const T* const at = corner + (y * row.width + x) * row.channels + v * kLanes;
    return kIsPartial ? hn::LoadN(tag, at, lanes) : hn::LoadU(tag, at);
  };
  _Pragma("GCC unroll 4") for (int v = 0; v < kV; ++v) maxima[v] = load(row.down.first, across.first, v);
  for (int64_t y = row.down.first; y < row.down.end; ++y) {
    for (int64_t x = across.first; x < across.end; ++x) {
      _Pragma("GCC unroll 4") for (int v = 0; v < kV; ++v) {
        const auto values = load(y, x, v);
        maxima[v] = hn::Max(values, maxima[v]);
        if constexpr (hwy::IsFloat<T>()) nans = hn::Or(nans, hn::VecFromMask(tag, hn::IsNaN(values)));
      }
    }
  }
  if constexpr (hwy::IsFloat<T>() && kV > 1) {
    // The vectors share one record of NaNs, so each is done again alone.
    if (!hn::AllFalse(tag, hn::IsNaN(nans))) {
      for (int v = 0; v < kV; ++v) OfWindow<T, 1, false>(row, across, channel + v * kLanes, to + v * kLanes);
      return;
    }
  }
  _Pragma("GCC unroll 4") for (int v = 0; v < kV; ++v) {
    const auto result = hn::Or(maxima[v], nans);
    kIsPartial ? hn::StoreN(result, tag, to, lanes) : hn::StoreU(result, tag, to + v * kLanes);
  }
}

template <class T>
void OfRow(const WindowRow row) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  T* to = static_cast<T*>(row.maxima);
  for (const TapSpan across : row.across) {
    int64_t i = 0;
    for (; i + 4 * kLanes <= row.channels; i += 4 * kLanes) OfWindow<T, 4, false>(row, across, i, to + i);
    for (; i + kLanes <= row.channels; i += kLanes) OfWindow<T, 1, false>(row, across, i, to + i);
    if (i < row.channels) OfWindow<T, 1, true>(row, across, i, to + i, row.channels - i);
    to += row.channels;
  }
}

void FindMaximaHere(DType dtype, const WindowRow& row) {
  (dtype == DType::kFloat32 ? OfRow<float> : dtype == DType::kInt8 ? OfRow<int8_t> : OfRow<uint8_t>)(row);
}

}  // namespace
}  // namespace opexpand::pooling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::pooling {
HWY_EXPORT(FindMaximaHere);
void FindMaxima(DType dtype, const WindowRow& row) { HWY_DYNAMIC_DISPATCH(FindMaximaHere)(dtype, row); }
}  // namespace opexpand::pooling
#endif
