#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "opexpand/kernels/tiles/loops.h"
#include "opexpand/kernels/tiles/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opexpand/kernels/tiles/vector_loops.cc"
#include <hwy/foreach_target.h>
// Highway's "-inl" headers must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opexpand::tiles::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloat;
using Floats = hn::Vec<decltype(kFloat)>;

// Highway's function, and the inputs for which it holds.
struct Log {
  static constexpr float kLow = std::numeric_limits<float>::min();
  static constexpr float kHigh = std::numeric_limits<float>::max();
  static HWY_INLINE Floats Of(Floats x) { return hn::Log(kFloat, x); }
  static float OfAny(float x) { return std::log(x); }
};
struct Sin {
  static constexpr float kHigh = 39000;
  static constexpr float kLow = -kHigh;
  static HWY_INLINE Floats Of(Floats x) { return hn::IfThenElse(hn::Eq(x, hn::Zero(kFloat)), x, hn::Sin(kFloat, x)); }
  static float OfAny(float x) { return std::sin(x); }
};
struct Cos : Sin {
  static HWY_INLINE Floats Of(Floats x) { return hn::Cos(kFloat, x); }
  static float OfAny(float x) { return std::cos(x); }
};
struct Atan {
  static constexpr float kHigh = 1e30F;
  static constexpr float kLow = -kHigh;
  static HWY_INLINE Floats Of(Floats x) { return hn::Atan(kFloat, x); }
  static float OfAny(float x) { return std::atan(x); }
};

// Lanes outside the function's range go to the C library one by one, so no result depends on its neighbours.
template <class Function>
void Apply(const LoopRow& row) {
  constexpr int64_t kLanes = hn::MaxLanes(kFloat);
  const float* const in = static_cast<const float*>(row.in[0]);
  float* const out = static_cast<float*>(row.out);
  for (int64_t i = 0, end = row.count; i < end; i += kLanes) {
    const int64_t count = std::min(kLanes, end - i);
    const Floats one = hn::Set(kFloat, 1);
    const Floats x = count == kLanes ? hn::LoadU(kFloat, in + i) : hn::LoadNOr(one, kFloat, in + i, count);
    const auto inside =
        hn::And(hn::Ge(x, hn::Set(kFloat, Function::kLow)), hn::Le(x, hn::Set(kFloat, Function::kHigh)));
    const Floats y = Function::Of(hn::IfThenElse(inside, x, one));
    if (count == kLanes && hn::AllTrue(kFloat, inside)) {
      hn::StoreU(y, kFloat, out + i);
      continue;
    }
    float results[kLanes];
    hn::StoreU(y, kFloat, results);
    for (int64_t k = 0; k < count; ++k) {
      const float input = in[i + k];
      out[i + k] = input >= Function::kLow && input <= Function::kHigh ? results[k] : Function::OfAny(input);
    }
  }
}

Loop VectorLoop(RegionOp op) {
  switch (op) {
    case RegionOp::kLog: return Apply<Log>;
    case RegionOp::kSin: return Apply<Sin>;
    case RegionOp::kCos: return Apply<Cos>;
    case RegionOp::kAtan: return Apply<Atan>;
    default: return nullptr;
  }
}

// Moves elements one at a time, in strips across the runs, so that a transpose finishes with each cache line at once.
template <class T, bool gathers, class TensorByte, class DenseByte>
void MoveElements(const Runs runs, TensorByte* tensor, DenseByte* dense) {
  constexpr int64_t kStrip = 8;
  for (int64_t begin = 0; begin < runs.length; begin += kStrip) {
    const int64_t count = std::min(kStrip, runs.length - begin);
    for (int64_t run = 0; run < runs.count; ++run) {
      TensorByte* const strided = tensor + runs.offsets[run] + begin * runs.step;
      DenseByte* const packed = dense + run * runs.pitch + begin * sizeof(T);
      _Pragma("GCC unroll 8") for (int64_t i = 0; i < kStrip; ++i) {
        if (i == count) break;
        if constexpr (gathers) {
          std::memcpy(packed + i * sizeof(T), strided + i * runs.step, sizeof(T));
        } else {
          std::memcpy(strided + i * runs.step, packed + i * sizeof(T), sizeof(T));
        }
      }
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
  for (; run < count && (fills || runs.offsets[run] <= last_offset); ++run, dense += runs.pitch) {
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
    int64_t run = may_spill && bytes < 512 ? GatherByVectors<T, false>(runs, tensor, tensor_end, dense) : 0;
    for (; run < runs.count; ++run) std::memmove(dense + run * runs.pitch, tensor + runs.offsets[run], bytes);
  } else {
    MoveElements<T, true>(runs, tensor, dense);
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
    case 1: return MoveElements<uint8_t, false>(runs, tensor, dense);
    case 2: return MoveElements<uint16_t, false>(runs, tensor, dense);
    case 4: return MoveElements<uint32_t, false>(runs, tensor, dense);
    default: return MoveElements<uint64_t, false>(runs, tensor, dense);
  }
}

}  // namespace
}  // namespace opexpand::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opexpand::tiles {

HWY_EXPORT(VectorLoop);
HWY_EXPORT(GatherRuns);
HWY_EXPORT(ScatterRuns);

Loop FindVectorLoop(RegionOp op) { return HWY_DYNAMIC_DISPATCH(VectorLoop)(op); }

void Gather(const Runs& runs, const std::byte* tensor, const std::byte* tensor_end, std::byte* dense) {
  HWY_DYNAMIC_DISPATCH(GatherRuns)(runs, tensor, tensor_end, dense);
}

void Scatter(const Runs& runs, const std::byte* dense, std::byte* tensor) {
  HWY_DYNAMIC_DISPATCH(ScatterRuns)(runs, dense, tensor);
}

}  // namespace opexpand::tiles
#endif
