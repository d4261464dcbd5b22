// MaxPool, of any rank. A NaN in a window wins; a window that holds only padding gives the lowest finite value.
#include <algorithm>
#include <limits>

#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/window_walk.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// Also finds where in the channel each maximum first occurs, or -1.
template <class T>
void PoolWithIndices(const WindowWalk& walk, const void* from, void* to, int64_t* indices, double lowest) {
  T* maxima = static_cast<T*>(to);
  std::fill_n(maxima, walk.output_size(), T(lowest));
  std::fill_n(indices, walk.output_size(), -1);
  walk.ForEachRun([&](WindowWalk::Run run) {
    for (int64_t i = run.output, input = run.input; i < run.output + run.count; ++i, input += walk.step()) {
      const T value = static_cast<const T*>(from)[input];
      if (indices[i] < 0 || IsAbove(value, maxima[i])) {
        maxima[i] = value;
        indices[i] = input;
      }
    }
  });
}

// A step known to the compiler lets it use vectors. 0 stands for any other.
template <int kStep>
void PoolFloats(const WindowWalk& walk, const float* from, float* to) {
  const int64_t step = kStep == 0 ? walk.step() : kStep;
  std::fill_n(to, walk.output_size(), -std::numeric_limits<float>::infinity());
  walk.ForEachRun([&](WindowWalk::Run run) {
    const float* values = from + run.input;
    float* maxima = to + run.output;
#pragma omp simd
    for (int64_t i = 0; i < run.count; ++i) {
      const float value = values[i * step];
      const float larger = value > maxima[i] ? value : maxima[i];
      maxima[i] = value == value ? larger : value;  // NOLINT(misc-redundant-expression): false for NaN.
    }
  });
}

bool EveryWindowMeetsInput(const WindowWalk& walk) {
  std::vector<char> met(walk.output_size());
  walk.ForEachRun([&](WindowWalk::Run run) { std::fill_n(met.begin() + run.output, run.count, 1); });
  return std::ranges::find(met, 0) == met.end();
}

SizedKernel FloatMaxPool(const WindowWalk& walk, int64_t channels) {
  const auto pool = walk.step() == 1 ? PoolFloats<1> : walk.step() == 2 ? PoolFloats<2> : PoolFloats<0>;
  return {[=](const Buffers& buffers) {
    ParallelFor(channels, walk.input_size() * 16, [&](int64_t begin, int64_t end) {
      for (int64_t channel = begin; channel < end; ++channel) {
        pool(walk, static_cast<const float*>(buffers.inputs[0]) + channel * walk.input_size(),
             static_cast<float*>(buffers.outputs[0]) + channel * walk.output_size());
      }
    });
  }};
}

// The strides by which the Indices output counts positions in a channel.
Ints IndexStrides(const Ints& spatial_sizes, bool column_major) {
  if (!column_major) return DenseStrides(spatial_sizes);
  const Ints reversed = DenseStrides(Ints(spatial_sizes.rbegin(), spatial_sizes.rend()));
  return {reversed.rbegin(), reversed.rend()};
}

SizedKernel MaxPool(const Call& call) {
  const DType dtype = call.Input(0).dtype;
  const Ints sizes = call.Input(0).shape.sizes();
  const Window window = Window::Of(call.op, call.op.IntList("kernel_shape"));
  if (window.rank() == 0 || std::ssize(sizes) != window.rank() + 2) {
    ThrowInvalid("MaxPool: a kernel of rank {} does not fit shape {}", window.rank(), call.Input(0).shape);
  }
  const WindowWalk walk(window, sizes, call.Output(0).shape.sizes());
  const int64_t channels = sizes[0] * sizes[1];
  const bool has_indices = call.HasOutput(1);
  if (dtype == DType::kFloat32 && !has_indices && EveryWindowMeetsInput(walk)) return FloatMaxPool(walk, channels);

  const Ints spatial(sizes.begin() + 2, sizes.end());
  const Ints index_strides = IndexStrides(spatial, call.op.Flag("storage_order"));
  const int64_t width = ByteWidth(dtype);
  const int64_t count = walk.output_size();
  const int workers = WorkersFor(channels, walk.input_size() * 64);
  const auto pool = Dispatch(dtype, []<class T>() { return &PoolWithIndices<T>; });
  const auto run = [=](const Buffers& buffers) {
    const auto pool_channel = [&](int64_t channel, int64_t worker) {
      int64_t* indices = has_indices ? static_cast<int64_t*>(buffers.outputs[1]) + channel * count
                                     : static_cast<int64_t*>(buffers.scratch) + worker * count;
      pool(walk, Advance(buffers.inputs[0], channel * walk.input_size() * width),
           Advance(buffers.outputs[0], channel * count * width), indices, LowestValue(dtype));
      for (int64_t i = 0; has_indices && i < count; ++i) {
        if (indices[i] >= 0) indices[i] = channel * walk.input_size() + OffsetOf(indices[i], spatial, index_strides);
      }
    };
    ForEachOnWorkers(channels, workers, LoopBody(pool_channel));
  };
  return {run, has_indices ? 0 : workers * count * sizeof(int64_t)};
}

}  // namespace

void RegisterPoolingKernels(KernelRegistry& kernels) { kernels.Add("MaxPool", kNumericTypes, Unprepared(MaxPool)); }

}  // namespace opexpand::inline internal
