#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include "opexpand/loops/tiles/loops.h"
#include "opexpand/loops/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/loops/tiles/moves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Row i of a 4 x 4 matrix of 32-bit elements starts at from + i * from_step; column i goes to to + i * to_step.
HWY_INLINE void Transpose(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 16; ++i) std::memcpy(to + i / 4 * to_step + i % 4 * 4, from + i % 4 * from_step + i / 4 * 4, 4);
#else
  constexpr hn::Full128<uint32_t> kFour;
  const auto row = [=](int i)
                       HWY_ATTR { return hn::LoadU(kFour, reinterpret_cast<const uint32_t*>(from + i * from_step)); };
  const auto column = [=](int i) { return reinterpret_cast<uint32_t*>(to + i * to_step); };
  const auto low02 = hn::InterleaveLower(kFour, row(0), row(2));
  const auto low13 = hn::InterleaveLower(kFour, row(1), row(3));
  const auto high02 = hn::InterleaveUpper(kFour, row(0), row(2));
  const auto high13 = hn::InterleaveUpper(kFour, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(kFour, low02, low13), kFour, column(0));
  hn::StoreU(hn::InterleaveUpper(kFour, low02, low13), kFour, column(1));
  hn::StoreU(hn::InterleaveLower(kFour, high02, high13), kFour, column(2));
  hn::StoreU(hn::InterleaveUpper(kFour, high02, high13), kFour, column(3));
#endif
}

// For any step. It goes in strips across the runs, so that a transpose finishes with each cache line at once.
template <class T, class TensorByte, class DenseByte>
void MoveElements(const Runs runs, TensorByte* tensor, DenseByte* dense) {
  constexpr bool kGathers = std::is_const_v<TensorByte>;
  constexpr int64_t kSide = 4;
  for (int64_t begin = 0; begin < runs.length; begin += kSide) {
    const int64_t count = std::min(kSide, runs.length - begin);
    for (int64_t run = 0; run < runs.count;) {
      const int64_t* const offsets = runs.offsets + run;
      TensorByte* const strided = tensor + offsets[0] + begin * runs.step;
      DenseByte* const packed = dense + run * runs.pitch + begin * sizeof(T);
      const auto is_adjacent = [offsets](int i) { return offsets[i] == offsets[0] + i * int64_t{sizeof(T)}; };
      if (sizeof(T) == 4 && count == kSide && run + kSide <= runs.count && is_adjacent(1) && is_adjacent(2) &&
          is_adjacent(3)) {
        if constexpr (kGathers) {
          Transpose(strided, runs.step, packed, runs.pitch);
        } else {
          Transpose(packed, runs.pitch, strided, runs.step);
        }
        run += kSide;
        continue;
      }
      for (int64_t i = 0; i < kSide && i < count; ++i) {
        if constexpr (kGathers) {
          std::memcpy(packed + i * sizeof(T), strided + i * runs.step, sizeof(T));
        } else {
          std::memcpy(strided + i * runs.step, packed + i * sizeof(T), sizeof(T));
        }
      }
      ++run;
    }
  }
}

// Writes each run as whole vectors, which spill into the next run's place before that is written. Returns the first
// run for which this would pass the end of the tensor or of the copy.
template <class T, bool fills, bool one_vector, class D>
int64_t GatherSpilling(D d, const Runs runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const int64_t length = one_vector ? kLanes : hwy::RoundUpTo(runs.length, kLanes);
  const int64_t bytes = length * sizeof(T);
  const int64_t count = runs.count - (bytes - 1) / runs.pitch;
  const int64_t last_offset = tensor_end - tensor - bytes;
  int64_t run = 0;
  _Pragma("GCC unroll 4") for (; run < count; ++run, dense += runs.pitch) {
    if (!fills && runs.offsets[run] > last_offset) break;
    const T* const from = reinterpret_cast<const T*>(tensor + runs.offsets[run]);
    T element;
    std::memcpy(&element, from, sizeof(T));
    for (int64_t i = 0; i < length; i += kLanes) {
      hn::StoreU(fills ? hn::Set(d, element) : hn::LoadU(d, from + i), d, reinterpret_cast<T*>(dense) + i);
    }
  }
  return run;
}

template <class T, bool fills>
int64_t GatherByVectors(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  constexpr hn::CappedTag<T, 16 / sizeof(T)> kShort;
  constexpr hn::CappedTag<T, 32 / sizeof(T)> kLong;
  const auto length = static_cast<size_t>(runs.length);
  if (length <= hn::MaxLanes(kShort)) return GatherSpilling<T, fills, true>(kShort, runs, tensor, tensor_end, dense);
  if (length <= hn::MaxLanes(kLong)) return GatherSpilling<T, fills, true>(kLong, runs, tensor, tensor_end, dense);
  return GatherSpilling<T, fills, false>(kLong, runs, tensor, tensor_end, dense);
}

template <class T>
void GatherAs(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  const int64_t bytes = runs.length * sizeof(T);
  const bool may_spill = runs.pitch == bytes;
  if (runs.step == 0) {
    int64_t run = may_spill ? GatherByVectors<T, true>(runs, tensor, tensor_end, dense) : 0;
    for (; run < runs.count; ++run) {
      constexpr hn::ScalableTag<T> kWhole;
      T element;
      std::memcpy(&element, tensor + runs.offsets[run], sizeof(T));
      T* const to = reinterpret_cast<T*>(dense + run * runs.pitch);
      const int64_t length = runs.length;
      int64_t i = 0;
      for (; i + hn::MaxLanes(kWhole) <= length; i += hn::MaxLanes(kWhole)) {
        hn::StoreU(hn::Set(kWhole, element), kWhole, to + i);
      }
      for (; i < length; ++i) std::memcpy(to + i, &element, sizeof(T));
    }
  } else if (runs.step == sizeof(T)) {
    // A tiny tensor moves to where there is room to read past its end.
    alignas(8) std::byte roomy[128];
    const auto offsets = std::span(runs.offsets, runs.count);
    if (tensor_end - tensor <= 64 && std::ranges::min(offsets) >= 0) {
      std::memset(roomy, 0, sizeof(roomy));
      std::memcpy(roomy, tensor, tensor_end - tensor);
      tensor = roomy;
      tensor_end = std::end(roomy);
    }
    int64_t run = may_spill && bytes < 512 ? GatherByVectors<T, false>(runs, tensor, tensor_end, dense) : 0;
    for (; run < runs.count; ++run) std::memmove(dense + run * runs.pitch, tensor + runs.offsets[run], bytes);
  } else {
    MoveElements<T>(runs, tensor, dense);
  }
}

void GatherRuns(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  switch (runs.width) {
    case 1: return GatherAs<uint8_t>(runs, tensor, tensor_end, dense);
    case 2: return GatherAs<uint16_t>(runs, tensor, tensor_end, dense);
    case 4: return GatherAs<uint32_t>(runs, tensor, tensor_end, dense);
    default: return GatherAs<uint64_t>(runs, tensor, tensor_end, dense);
  }
}

void ScatterRuns(const Runs& runs, const std::byte* dense, std::byte* tensor) {
  if (runs.step == static_cast<int64_t>(runs.width)) {
    for (int64_t run = 0; run < runs.count; ++run) {
      std::memcpy(tensor + runs.offsets[run], dense + run * runs.pitch, runs.length * runs.width);
    }
    return;
  }
  switch (runs.width) {
    case 1: return MoveElements<uint8_t>(runs, tensor, dense);
    case 2: return MoveElements<uint16_t>(runs, tensor, dense);
    case 4: return MoveElements<uint32_t>(runs, tensor, dense);
    default: return MoveElements<uint64_t>(runs, tensor, dense);
  }
}

}  // namespace
}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::tiles {

HWY_EXPORT(GatherRuns);
HWY_EXPORT(ScatterRuns);

void Gather(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  HWY_DYNAMIC_DISPATCH(GatherRuns)(runs, tensor, tensor_end, dense);
}

void Scatter(const Runs& runs, const std::byte* dense, std::byte* tensor) {
  HWY_DYNAMIC_DISPATCH(ScatterRuns)(runs, dense, tensor);
}

}  // namespace opexpand::tiles
#endif
