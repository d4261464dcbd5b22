#include "opexpand/measure/nearness.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/measure/compare.h"

namespace opexpand::inline internal {

void Nearness::Add(const Tensor& actual, const Tensor& expected) {
  const Tensor got = Converted(actual, DType::kFloat32);
  const Tensor wanted = Converted(expected, DType::kFloat32);
  const float* a = got.data<float>();
  const float* b = wanted.data<float>();
  double signal = 0;
  double noise = 0;
  double square = 0;
  for (int64_t i = 0, count = wanted.element_count(); i < count; ++i) {
    const double x = a[i];
    const double y = b[i];
    if (!(std::abs(y) < kBeyondData)) continue;
    if (!std::isfinite(x)) {
      overflows_ = true;
      continue;
    }
    signal += y * y;
    noise += (x - y) * (x - y);
    square += x * x;
  }
  signal_ += signal;
  noise_ += noise;
  actual_ += square;
}

double Nearness::snr_db() const {
  if (overflows_) return -kMostDecibels;
  return noise_ == 0 ? kMostDecibels : std::clamp(10 * std::log10(signal_ / noise_), -kMostDecibels, kMostDecibels);
}

double Nearness::cosine() const {
  if (overflows_ || noise_ == 0) return overflows_ ? 0 : 1;
  const double norms = std::sqrt(signal_ * actual_);
  return norms > 0 ? (signal_ + actual_ - noise_) / (2 * norms) : 0;
}

void Agreement::Add(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  const bool are_scores = IsFloat(expected.dtype());
  const int64_t row = are_scores && expected.rank() > 0 ? expected.sizes().back() : 1;
  for (int64_t start = 0; start < std::ssize(wanted); start += row, ++count_) {
    const auto best = [&](const std::vector<double>& values) {
      return std::max_element(values.begin() + start, values.begin() + start + row) - values.begin();
    };
    const bool agrees = are_scores ? std::isfinite(got[best(got)]) && wanted[best(got)] == wanted[best(wanted)]
                                   : got[start] == wanted[start];
    agreeing_ += agrees ? 1 : 0;
  }
}

}  // namespace opexpand::inline internal
