#include "opexpand/kernels/products/depthwise.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/products/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "opexpand/kernels/products/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opexpand::products::HWY_NAMESPACE {
namespace {

// The taps along one axis that see the input, for the result at this index.
struct Taps {
  Taps(const Plane& plane, int axis, int64_t index) : start(index * plane.strides[axis] - plane.pads[axis]) {
    const int64_t step = plane.dilations[axis];
    last = plane.kernel[axis];
    while (first < last && start + first * step < 0) ++first;
    while (first < last && start + (last - 1) * step >= plane.input[axis]) --last;
  }

  int64_t start;
  int64_t first = 0;
  int64_t last;
};

// Reads vectors of channels as floats. In groups, each lane gets one member of its own group.
template <class T, bool kInGroups>
class Image {
 public:
  Image(const Depthwise& conv, const PlaneTile& tile)
      : data_(static_cast<const T*>(tile.image)),
        members_(conv.members),
        bits_(kBitsOfWholeBase | FlipOf(conv.dtype)),
        zero_(kWholeBase + static_cast<float>(tile.zero ^ FlipOf(conv.dtype))) {}

  static constexpr bool kIsInGroups = kInGroups;
  int64_t members() const { return kInGroups ? members_ : 1; }

  HWY_INLINE auto LanesOf(int64_t member) const {
    const auto firsts = hn::And(hn::Iota(kTag<int32_t>, 0), hn::Set(kTag<int32_t>, static_cast<int32_t>(-members_)));
    return hn::IndicesFromVec(kTag<float>, hn::Add(firsts, hn::Set(kTag<int32_t>, static_cast<int32_t>(member))));
  }

  HWY_INLINE Floats Load(int64_t at, int64_t count, const auto& lanes) const {
    const Floats values = Widened(data_ + at, count);
    return kInGroups ? hn::TableLookupLanes(values, lanes) : values;
  }

 private:
  // The last bits of this float count in ones.
  static constexpr float kWholeBase = 0x1p23F;
  static constexpr auto kBitsOfWholeBase = std::bit_cast<int32_t>(kWholeBase);

  HWY_INLINE Floats Widened(const float* from, int64_t count) const { return LoadUpTo(from, count); }
  HWY_INLINE Floats Widened(const uint8_t* from, int64_t count) const {
    const hn::Rebind<uint8_t, hn::ScalableTag<float>> narrow;
    const auto bytes = count >= kLanes ? hn::LoadU(narrow, from) : hn::LoadN(narrow, from, count);
    const auto bits = hn::Xor(hn::PromoteTo(kTag<int32_t>, bytes), hn::Set(kTag<int32_t>, bits_));
    return hn::Sub(hn::BitCast(kTag<float>, bits), hn::Set(kTag<float>, zero_));
  }

  const T* data_;
  int64_t members_;
  int32_t bits_;
  float zero_;
};

// kP results in a row that have the same taps, for kV vectors of channels, of which the last has `lanes`.
template <int kP, int kV>
HWY_INLINE void Pixels(const Plane& plane, const auto& image, const float* weights, const PlaneTile& tile,
                       const Taps& down, const Taps& across, int64_t channel, int64_t lanes, float* target) {
  const int64_t channels = plane.channels;
  const int64_t pixel_step = plane.strides[1] * channels;
  const int64_t tap_step = plane.dilations[1] * channels;
  Floats sums[kP][kV];
  OPEXPAND_UNROLLED
  for (int i = 0; i < kP * kV; ++i) {
    sums[i / kV][i % kV] =
        tile.bias != nullptr ? LoadUpTo(tile.bias + channel + i % kV * kLanes, lanes) : hn::Zero(kTag<float>);
  }
  for (int64_t y = down.first; y < down.last; ++y) {
    int64_t input = ((down.start + y * plane.dilations[0]) * plane.input[1] + across.start) * channels +
                    across.first * tap_step + channel;
    const float* weight = weights + (y * plane.kernel[1] + across.first) * image.members() * channels + channel;
    for (int64_t x = across.first; x < across.last; ++x, input += tap_step) {
      for (int64_t member = 0; member < image.members(); ++member, weight += channels) {
        const auto order = image.LanesOf(member);
        OPEXPAND_UNROLLED
        for (int v = 0; v < kV; ++v) {
          const Floats factor = LoadUpTo(weight + v * kLanes, lanes);
          OPEXPAND_UNROLLED
          for (int p = 0; p < kP; ++p) {
            sums[p][v] = hn::MulAdd(image.Load(input + p * pixel_step + v * kLanes, lanes, order), factor, sums[p][v]);
          }
        }
      }
    }
  }
  const int64_t target_step = tile.target_strides[1];
  OPEXPAND_UNROLLED
  for (int i = 0; i < kP * kV; ++i) {
    StoreUpTo(sums[i / kV][i % kV], target + i / kV * target_step + i % kV * kLanes, lanes);
  }
}

template <int kP, int kV>
HWY_NOINLINE void AllChannels(const Plane& plane, const auto& image, const float* weights, const PlaneTile& tile,
                              const Taps& down, const Taps& across, float* target) {
  int64_t i = 0;
  for (; i + kV * kLanes <= tile.filters; i += kV * kLanes) {
    Pixels<kP, kV>(plane, image, weights, tile, down, across, tile.first_filter + i, kLanes, target + i);
  }
  for (; i + kLanes <= tile.filters; i += kLanes) {
    Pixels<kP, 1>(plane, image, weights, tile, down, across, tile.first_filter + i, kLanes, target + i);
  }
  if (i < tile.filters && i > 0) {
    // Some channels are computed twice, since a partial vector is slow to store.
    i = tile.filters - kLanes;
    Pixels<kP, 1>(plane, image, weights, tile, down, across, tile.first_filter + i, kLanes, target + i);
  } else if (i < tile.filters) {
    Pixels<kP, 1>(plane, image, weights, tile, down, across, tile.first_filter + i, tile.filters - i, target + i);
  }
}

constexpr int kSlide = kDepthwiseColumns;

// Up to kSlide results from column `x` of the tile on, for kV vectors of channels. Each input is loaded once for all
// the taps that meet it.
template <int kTaps, int kStride, int kV>
HWY_INLINE void Slide(const Plane& plane, const auto& image, const float* weights, const PlaneTile& tile, int64_t y,
                      int64_t x, int64_t filter) {
  constexpr int kSpan = (kSlide - 1) * kStride + kTaps;
  const int64_t channels = plane.channels;
  const int64_t channel = tile.first_filter + filter;
  const int64_t start = (tile.origin[1] + x) * kStride - plane.pads[1];
  const auto width = static_cast<uint64_t>(plane.input[1]);
  const Taps down(plane, 0, tile.origin[0] + y);
  Floats sums[kSlide][kV];
  OPEXPAND_UNROLLED
  for (int i = 0; i < kSlide * kV; ++i) {
    sums[i / kV][i % kV] =
        tile.bias != nullptr ? hn::LoadU(kTag<float>, tile.bias + channel + i % kV * kLanes) : hn::Zero(kTag<float>);
  }
  for (int64_t row = down.first; row < down.last; ++row) {
    for (int64_t member = 0; member < image.members(); ++member) {
      const auto order = image.LanesOf(member);
      Floats factors[kTaps][kV];
      OPEXPAND_UNROLLED
      for (int i = 0; i < kTaps * kV; ++i) {
        factors[i / kV][i % kV] =
            hn::LoadU(kTag<float>, weights + ((row * kTaps + i / kV) * image.members() + member) * channels + channel +
                                       i % kV * kLanes);
      }
      int64_t input = ((down.start + row * plane.dilations[0]) * plane.input[1] + start) * channels + channel;
      _Pragma("GCC unroll 32") for (int column = 0; column < kSpan; ++column, input += channels) {
        if (static_cast<uint64_t>(start + column) >= width) continue;
        OPEXPAND_UNROLLED
        for (int v = 0; v < kV; ++v) {
          const Floats values = image.Load(input + v * kLanes, kLanes, order);
          OPEXPAND_UNROLLED
          for (int p = 0; p < kSlide; ++p) {
            const int tap = column - p * kStride;
            if (tap >= 0 && tap < kTaps) sums[p][v] = hn::MulAdd(values, factors[tap][v], sums[p][v]);
          }
        }
      }
    }
  }
  const int64_t count = tile.sizes[1] - x;
  const int64_t step = tile.target_strides[1];
  float* const target = tile.target + y * tile.target_strides[0] + x * step + filter;
  OPEXPAND_UNROLLED
  for (int i = 0; i < kSlide * kV; ++i) {
    if (i / kV < count) hn::StoreU(sums[i / kV][i % kV], kTag<float>, target + i / kV * step + i % kV * kLanes);
  }
}

// A few vectors of channels at a time, whose weights and rows stay in the L1 cache.
template <int kTaps, int kStride>
HWY_NOINLINE void SlideOverTile(const Plane plane, const auto image, const float* weights, const PlaneTile tile) {
  constexpr int kV = kLanes == 16 ? 2 : 1;
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < tile.filters; first += kBlock) {
    const int64_t end = std::min(first + kBlock, tile.filters);
    for (int64_t y = 0; y < tile.sizes[0]; ++y) {
      for (int64_t x = 0; x < tile.sizes[1]; x += kSlide) {
        int64_t i = first;
        for (; kV > 1 && i + kV * kLanes <= end; i += kV * kLanes)
          Slide<kTaps, kStride, kV>(plane, image, weights, tile, y, x, i);
        for (; i < end; i += kLanes)
          Slide<kTaps, kStride, 1>(plane, image, weights, tile, y, x, std::min(i, end - kLanes));
      }
    }
  }
}

template <int kTaps>
bool TrySliding(const Plane& plane, const auto& image, const float* weights, const PlaneTile& tile) {
  if (plane.kernel[1] != kTaps || plane.strides[1] > 2 || plane.dilations[1] > 1 || tile.filters < kLanes) return false;
  plane.strides[1] == 1 ? SlideOverTile<kTaps, 1>(plane, image, weights, tile)
                        : SlideOverTile<kTaps, 2>(plane, image, weights, tile);
  return true;
}

template <class Source>
void Convolve(const Depthwise& conv, const PlaneTile& tile) {
  const auto& [plane, dtype, members, weights] = conv;
  const Source image(conv, tile);
  if (TrySliding<3>(plane, image, weights, tile)) return;
  // Wider kernels are rare in groups.
  if constexpr (!Source::kIsInGroups) {
    if (TrySliding<5>(plane, image, weights, tile) || TrySliding<7>(plane, image, weights, tile)) return;
  }
  const int64_t reach = (plane.kernel[1] - 1) * plane.dilations[1];
  for (int64_t y = 0; y < tile.sizes[0]; ++y) {
    const Taps down(plane, 0, tile.origin[0] + y);
    for (int64_t x = 0; x < tile.sizes[1];) {
      const Taps across(plane, 1, tile.origin[1] + x);
      float* const target = tile.target + y * tile.target_strides[0] + x * tile.target_strides[1];
      const auto are_inside = [&](int64_t count) {
        return x + count <= tile.sizes[1] && across.start >= 0 &&
               across.start + (count - 1) * plane.strides[1] + reach < plane.input[1];
      };
      if (are_inside(5)) {
        AllChannels<5, 2>(plane, image, weights, tile, down, across, target);
        x += 5;
      } else if (are_inside(2)) {
        AllChannels<2, 4>(plane, image, weights, tile, down, across, target);
        x += 2;
      } else {
        AllChannels<1, 8>(plane, image, weights, tile, down, across, target);
        ++x;
      }
    }
  }
}

void ConvolveDepthwiseHere(const Depthwise& conv, const PlaneTile& tile) {
  const bool of_floats = conv.dtype == DType::kFloat32;
  (conv.members == 1 ? (of_floats ? Convolve<Image<float, false>> : Convolve<Image<uint8_t, false>>)
                     : (of_floats ? Convolve<Image<float, true>> : Convolve<Image<uint8_t, true>>))(conv, tile);
}

}  // namespace
}  // namespace opexpand::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::products {

HWY_EXPORT(ConvolveDepthwiseHere);

void ConvolveDepthwise(const Depthwise& conv, const PlaneTile& tile) {
  HWY_DYNAMIC_DISPATCH(ConvolveDepthwiseHere)(conv, tile);
}

}  // namespace opexpand::products
#endif
