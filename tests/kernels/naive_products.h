// MatMul and Conv by their definitions, in float64.
#pragma once

#include "naive.h"

namespace opexpand::naive {

inline Tensor NaiveMatMul(const Tensor& a, const Tensor& b, const Ints& sizes) {
  const std::vector<double> left = a.ToDoubles();
  const std::vector<double> right = b.ToDoubles();
  const int64_t depth = a.sizes().back();
  const int64_t columns = sizes.back();
  const auto start = [](const Tensor& operand, Ints index, int64_t zeroed_from_end) {
    index.erase(index.begin(), index.end() - operand.rank());
    for (int64_t axis = 0; axis < operand.rank(); ++axis) {
      if (operand.sizes()[axis] == 1 || axis == operand.rank() - zeroed_from_end) index[axis] = 0;
    }
    return Flat(operand.sizes(), index);
  };
  return Generate(a.dtype(), sizes, [&](const Ints& index) {
    const int64_t row = start(a, index, 1);
    const int64_t column = start(b, index, 2);
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += left[row + k] * right[column + k * columns];
    return sum;
  });
}

struct Sliding {
  Ints x;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;

  static Sliding Random(int64_t rank, int64_t channels) {
    Sliding sliding = {{Between(1, 2), channels},
                       RandomInts(rank, 1, rank > 2 ? 2 : 4),
                       RandomInts(rank, 1, 3),
                       RandomInts(rank, 1, 2),
                       RandomInts(2 * rank, 0, rank > 2 ? 1 : 3)};
    for (int64_t i = 0; i < rank; ++i) sliding.x.push_back(sliding.Extent(i) + Between(0, 3));
    return sliding;
  }

  int64_t Extent(size_t i) const { return (kernel[i] - 1) * dilations[i] + 1; }

  Attributes With(const char* name, const Attribute& value) const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}, {name, value}};
  }

  Ints ResultSizes(int64_t channels) const {
    Ints sizes = {x[0], channels};
    for (size_t i = 0; i < kernel.size(); ++i) {
      sizes.push_back((x[i + 2] + pads[i] + pads[kernel.size() + i] - Extent(i)) / strides[i] + 1);
    }
    return sizes;
  }

  // The taps of the window of this result that see the input, and where: both flat, within a channel.
  std::vector<std::pair<int64_t, int64_t>> Taps(const Ints& result) const {
    std::vector<std::pair<int64_t, int64_t>> taps;
    ForEachIndex(kernel, [&](const Ints& tap) {
      int64_t position = 0;
      for (size_t i = 0; i < tap.size(); ++i) {
        const int64_t index = result[i + 2] * strides[i] - pads[i] + tap[i] * dilations[i];
        if (index < 0 || index >= x[i + 2]) return;
        position = position * x[i + 2] + index;
      }
      taps.emplace_back(Flat(kernel, tap), position);
    });
    return taps;
  }
};

inline Tensor NaiveConv(DType dtype, const Sliding& sliding, const Tensor& x, const Tensor& w,
                        const Tensor& bias = {}) {
  const int64_t filters = w.sizes()[0];
  const int64_t channels = w.sizes()[1];
  const int64_t groups = channels > 0 ? sliding.x[1] / channels : 1;
  const std::vector<double> inputs = x.ToDoubles();
  const std::vector<double> weights = w.ToDoubles();
  const int64_t plane = ElementCount(std::span(sliding.x).subspan(2));
  const int64_t taps = ElementCount(sliding.kernel);
  return Generate(dtype, sliding.ResultSizes(filters), [&](const Ints& at) {
    double sum = bias ? bias.DoubleAt(at[1]) : 0;
    const double* image = inputs.data() + (at[0] * sliding.x[1] + at[1] / (filters / groups) * channels) * plane;
    const double* filter = weights.data() + at[1] * channels * taps;
    for (const auto& [tap, position] : sliding.Taps(at)) {
      for (int64_t c = 0; c < channels; ++c) sum += image[c * plane + position] * filter[c * taps + tap];
    }
    return sum;
  });
}

}  // namespace opexpand::naive
