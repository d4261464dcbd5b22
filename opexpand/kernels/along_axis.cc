// The kernels that walk along one axis: ArgMax, CumSum and TopK.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "opexpand/kernels/builtin.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

AroundAxis AroundAxisAttribute(const Call& call) {
  const Ints sizes = call.Input(0).shape.sizes();
  return {sizes, NormalizeAxis(call.op.Int("axis"), std::ssize(sizes))};
}

// Where a line along the axis starts. Lines are numbered in row-major order of the other axes.
int64_t LineStart(int64_t line, int64_t size, int64_t inner) { return line / inner * size * inner + line % inner; }

template <class T>
int64_t IndexOfLargest(const void* line, int64_t size, int64_t stride, bool prefer_last) {
  const T* values = static_cast<const T*>(line);
  int64_t best = prefer_last ? size - 1 : 0;
  T largest = values[best * stride];
  const int64_t step = prefer_last ? -1 : 1;
  for (int64_t i = best + step; i >= 0 && i < size; i += step) {
    if (IsAbove(values[i * stride], largest)) {
      best = i;
      largest = values[i * stride];
    }
  }
  return best;
}

SizedKernel ArgMax(const Call& call) {
  const AroundAxis data = AroundAxisAttribute(call);
  if (data.size == 0 && data.outer * data.inner > 0) {
    ThrowInvalid("ArgMax: axis {} of shape {} is empty", call.op.Int("axis"), call.Input(0).shape);
  }
  const int64_t width = ByteWidth(call.Input(0).dtype);
  const auto find = Dispatch(call.Input(0).dtype, []<class T>() { return &IndexOfLargest<T>; });
  return {[=, prefer_last = call.op.Flag("select_last_index")](const Buffers& buffers) {
    ParallelFor(data.outer * data.inner, data.size * 8, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const void* values = Advance(buffers.inputs[0], LineStart(line, data.size, data.inner) * width);
        static_cast<int64_t*>(buffers.outputs[0])[line] = find(values, data.size, data.inner, prefer_last);
      }
    });
  }};
}

// Neighbouring lines are summed side by side, so that memory is read in runs.
constexpr int64_t kLinesAtOnce = 64;

template <class T>
void SumLines(const void* from, void* to, int64_t lines, int64_t size, int64_t stride, bool exclusive) {
  std::array<Accumulator<T>, kLinesAtOnce> sums;
  std::fill_n(sums.begin(), lines, 0);
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t line = 0; line < lines; ++line) {
      const Accumulator<T> before = sums[line];
      sums[line] += Accumulator<T>(static_cast<const T*>(from)[i * stride + line]);
      static_cast<T*>(to)[i * stride + line] = T(exclusive ? before : sums[line]);
    }
  }
}

SizedKernel CumSum(const Call& call) {
  const Abstract& axis_input = call.Input(1);
  if (!kIndexTypes.contains(axis_input.dtype) || ElementCount(axis_input.shape.sizes()) != 1) {
    ThrowInvalid("CumSum: axis is {}, not one int32 or int64", axis_input);
  }
  const bool axis_is_wide = axis_input.dtype == DType::kInt64;
  const bool exclusive = call.op.Flag("exclusive");
  const bool reverse = call.op.Flag("reverse");
  const int64_t width = ByteWidth(call.Input(0).dtype);
  const auto sum = Dispatch(call.Input(0).dtype, []<class T>() { return &SumLines<T>; });
  return {[=, sizes = call.Input(0).shape.sizes()](const Buffers& buffers) {
    const int64_t axis = axis_is_wide ? *static_cast<const int64_t*>(buffers.inputs[1])
                                      : *static_cast<const int32_t*>(buffers.inputs[1]);
    const AroundAxis data(sizes, NormalizeAxis(axis, std::ssize(sizes)));
    const int64_t groups = DivideUp(data.inner, kLinesAtOnce);
    ParallelFor(
        data.outer * groups, data.size * std::min(data.inner, kLinesAtOnce) * 8, [&](int64_t begin, int64_t end) {
          for (int64_t group = begin; group < end; ++group) {
            const int64_t line = group % groups * kLinesAtOnce;
            const int64_t start =
                ((group / groups * data.size + (reverse ? data.size - 1 : 0)) * data.inner + line) * width;
            sum(Advance(buffers.inputs[0], start), Advance(buffers.outputs[0], start),
                std::min(kLinesAtOnce, data.inner - line), data.size, reverse ? -data.inner : data.inner, exclusive);
          }
        });
  }};
}

// An integer that sorts as the value does, so that one sort serves all dtypes. The zeros are equal, and NaN is last.
template <class T>
uint64_t SortKey(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(int64_t{value}) ^ kSign;
  } else {
    if (IsNan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(value) + 0.0);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
}

// A key and its index: of equal values, the earlier one sorts first.
using Ranked = std::pair<uint64_t, int64_t>;

template <class T>
void RankLine(const void* line, int64_t stride, bool largest, std::span<Ranked> ranked) {
  for (int64_t i = 0; i < std::ssize(ranked); ++i) {
    const uint64_t key = SortKey(static_cast<const T*>(line)[i * stride]);
    ranked[i] = {largest ? ~key : key, i};
  }
}

SizedKernel TopK(const Call& call) {
  const AroundAxis data = AroundAxisAttribute(call);
  const int64_t k = call.Output(call.HasOutput(0) ? 0 : 1).shape[call.op.Int("axis")].size();
  if (k > data.size) ThrowInvalid("TopK: K is {}, but the axis has size {}", k, data.size);
  const int64_t lines = data.outer * data.inner;
  const int workers = WorkersFor(lines, data.size * 64);
  const int64_t width = ByteWidth(call.Input(0).dtype);
  const auto rank = Dispatch(call.Input(0).dtype, []<class T>() { return &RankLine<T>; });
  const auto run = [=, largest = call.op.Flag("largest")](const Buffers& buffers) {
    const auto select = [&](int64_t line, int64_t worker) {
      const std::span ranked(static_cast<Ranked*>(buffers.scratch) + worker * data.size, data.size);
      const void* values = Advance(buffers.inputs[0], LineStart(line, data.size, data.inner) * width);
      rank(values, data.inner, largest, ranked);
      std::nth_element(ranked.begin(), ranked.begin() + k - 1, ranked.end());
      std::sort(ranked.begin(), ranked.begin() + k);
      for (int64_t i = 0, target = LineStart(line, k, data.inner); i < k; ++i, target += data.inner) {
        const int64_t index = ranked[i].second;
        if (buffers.outputs[0] != nullptr) {
          std::memcpy(Advance(buffers.outputs[0], target * width), Advance(values, index * data.inner * width), width);
        }
        if (buffers.outputs[1] != nullptr) static_cast<int64_t*>(buffers.outputs[1])[target] = index;
      }
    };
    ForEachOnWorkers(lines, workers, LoopBody(select));
  };
  return {run, workers * data.size * sizeof(Ranked)};
}

}  // namespace

void RegisterAxisKernels(KernelRegistry& kernels) {
  kernels.Add("ArgMax", kComputeTypes, Unprepared(ArgMax));
  kernels.Add("CumSum", kNumericTypes, Unprepared(CumSum));
  kernels.Add("TopK", kComputeTypes, Unprepared(TopK));
}

}  // namespace opexpand::inline internal
