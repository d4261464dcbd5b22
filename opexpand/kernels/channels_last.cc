#include "opexpand/kernels/channels_last.h"

#include <algorithm>
#include <array>
#include <limits>

#include "opexpand/infer/window.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// The taps of one result's window that see the input, as positions from `first` to before `end`.
struct Span {
  int64_t first;
  int64_t end;
};

// Empty if a window holds only padding.
std::vector<Span> SpansAlong(const Window& window, const Ints& pads, int64_t axis, int64_t inputs, int64_t outputs) {
  std::vector<Span> spans;
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t start = i * window.strides[axis] - pads[axis];
    spans.push_back({std::max<int64_t>(start, 0), std::min(start + window.kernel[axis], inputs)});
    if (spans.back().first >= spans.back().end) return {};
  }
  return spans;
}

template <class T>
SizedKernel Pool(const Ints& x, const std::vector<Span>& down, const std::vector<Span>& across) {
  const int64_t channels = x[1];
  const int64_t line = x.back() * channels;
  const int64_t image = ElementCount(x) / x[0];
  return {[=, images = x[0]](const Buffers& buffers) {
    ParallelFor(images * std::ssize(down), 4 * line * int64_t{sizeof(T)}, [&](int64_t begin, int64_t end) {
      const int64_t count = channels;
      T* maxima = static_cast<T*>(buffers.outputs[0]) + begin * std::ssize(across) * count;
      for (int64_t row = begin; row < end; ++row) {
        const T* const source = static_cast<const T*>(buffers.inputs[0]) + row / std::ssize(down) * image;
        const Span rows = down[row % down.size()];
        for (const Span columns : across) {
          std::copy_n(source + rows.first * line + columns.first * count, count, maxima);
          for (int64_t y = rows.first; y < rows.end; ++y) {
            for (int64_t at = columns.first + (y == rows.first ? 1 : 0); at < columns.end; ++at) {
              const T* const values = source + y * line + at * count;
#pragma omp simd
              for (int64_t i = 0; i < count; ++i) {
                const T larger = values[i] > maxima[i] ? values[i] : maxima[i];
                maxima[i] =
                    values[i] == values[i] ? larger : values[i];  // NOLINT(misc-redundant-expression): false for NaN.
              }
            }
          }
          maxima += count;
        }
      }
    });
  }};
}

}  // namespace

std::optional<SizedKernel> MaxPoolChannelsLast(const Call& call) {
  const Ints x = call.Input(0).shape.sizes();
  const Ints y = call.Output(0).shape.sizes();
  const Window window = Window::Of(call.op, call.op.IntList("kernel_shape"));
  const int64_t rank = window.rank();
  if (call.HasOutput(1) || rank > 2 || std::ssize(x) != rank + 2 || std::ranges::max(window.dilations) > 1) {
    return std::nullopt;
  }
  const Ints pads = window.PadsFor(Ints(x.begin() + 2, x.end()));
  const std::vector<Span> down = rank == 2 ? SpansAlong(window, pads, 0, x[2], y[2]) : std::vector<Span>{{0, 1}};
  const std::vector<Span> across = SpansAlong(window, pads, rank - 1, x.back(), y.back());
  if (down.empty() || across.empty()) return std::nullopt;
  switch (call.Input(0).dtype) {
    case DType::kFloat32: return Pool<float>(x, down, across);
    case DType::kUInt8: return Pool<uint8_t>(x, down, across);
    case DType::kInt8: return Pool<int8_t>(x, down, across);
    default: return std::nullopt;
  }
}

SizedKernel SumOverPositions(int64_t images, int64_t positions, int64_t channels) {
  // So many positions are summed in float32, and those sums in float64.
  static constexpr int64_t kPositions = 32;
  static constexpr int64_t kChannels = 128;
  const int64_t parts = DivideUp(channels, kChannels);
  return {[=](const Buffers& buffers) {
    ParallelFor(images * parts, positions * std::min(channels, kChannels) * 2, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first = item % parts * kChannels;
        const int64_t count = std::min(kChannels, channels - first);
        const float* values =
            static_cast<const float*>(buffers.inputs[0]) + item / parts * positions * channels + first;
        std::array<double, kChannels> totals = {};
        for (int64_t done = 0; done < positions; done += kPositions) {
          std::array<float, kChannels> sums = {};
          for (int64_t left = std::min(kPositions, positions - done); left > 0; --left, values += channels) {
#pragma omp simd
            for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
          }
          for (int64_t i = 0; i < count; ++i) totals[i] += sums[i];
        }
        std::copy_n(totals.begin(), count, static_cast<float*>(buffers.outputs[0]) + item / parts * channels + first);
      }
    });
  }};
}

}  // namespace opexpand::inline internal
