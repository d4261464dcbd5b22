// Resamples an image along one axis, and then the other.
#include <algorithm>
#include <cmath>
#include <utility>

#include "opexpand/images/image.h"

namespace opexpand::inline internal {
namespace {

// Takes `size` places along the axis, `step` pixels apart, around its middle.
Tensor Resampled(const Tensor& image, int64_t axis, int64_t size, double step) {
  Ints sizes = image.sizes();
  const int64_t old_size = std::exchange(sizes[axis], size);
  const int64_t lines = ElementCount(std::span(sizes).first(axis));
  const int64_t run = ElementCount(std::span(sizes).subspan(axis + 1));
  const double reach = std::max(step, 1.0);
  Tensor result = Tensor::Allocate(DType::kUInt8, sizes);
  std::vector<double> sums(run);
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t place = 0; place < size; ++place) {
      const double centre =
          0.5 * static_cast<double>(old_size - 1) + 0.5 * static_cast<double>(2 * place + 1 - size) * step;
      const int64_t last = std::min(old_size - 1, static_cast<int64_t>(std::floor(centre + reach)));
      double total = 0;
      std::ranges::fill(sums, 0);
      for (auto from = static_cast<int64_t>(std::max(0.0, std::ceil(centre - reach))); from <= last; ++from) {
        const double weight = 1 - std::abs(static_cast<double>(from) - centre) / reach;
        const uint8_t* source = image.data<uint8_t>() + (line * old_size + from) * run;
        for (int64_t i = 0; i < run; ++i) sums[i] += weight * source[i];
        total += weight;
      }
      std::ranges::transform(sums, result.mutable_data<uint8_t>() + (line * size + place) * run,
                             [&](double sum) { return static_cast<uint8_t>(std::lround(sum / total)); });
    }
  }
  return result;
}

}  // namespace

Tensor FitImage(const Tensor& image, int64_t height, int64_t width) {
  const double step = std::min(static_cast<double>(image.sizes()[0]) / static_cast<double>(height),
                               static_cast<double>(image.sizes()[1]) / static_cast<double>(width));
  return Resampled(Resampled(image, 0, height, step), 1, width, step);
}

}  // namespace opexpand::inline internal
