#include "opexpand/measure/ranges.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/ir/dispatch.h"

namespace opexpand::inline internal {
namespace {

template <class Visit>
void ForEachMagnitude(const Tensor& tensor, const Visit& visit) {
  if (!IsCompute(tensor.dtype())) return;
  Dispatch(tensor.dtype(), [&]<class T>() {
    for (const T element : std::span(tensor.data<T>(), tensor.element_count()))
      visit(std::abs(static_cast<double>(element)));
  });
}

// A slice that is only somewhat smaller may be a quiet channel, which is summed from the same values as the loud ones.
double HeadroomAt(double share) { return std::clamp(1024 * share, 4.0, 16.0); }

}  // namespace

double LargestBelow(const Tensor& tensor, double limit) {
  double largest = 0;
  ForEachMagnitude(tensor, [&](double size) { largest = size < limit ? std::max(largest, size) : largest; });
  return largest;
}

double LargestOfData(const Tensor& tensor, double limit) {
  constexpr double kGap = 50;
  const double largest = LargestBelow(tensor, limit);
  if (largest < kLeastMaskedScore) return largest;
  const double moderate = LargestBelow(tensor, kLeastMaskedScore);
  bool has_gap = moderate > 0;
  ForEachMagnitude(tensor, [&](double size) { has_gap &= !(size > moderate && size < kGap * moderate); });
  return has_gap ? moderate : largest;
}

OwnRanges::OwnRanges(const Tensor& tensor, double largest) {
  constexpr int64_t kLeastElements = 8;  // That are not 0. Fewer may be small by chance.

  constexpr double kNoise = 2e-5;  // What a cancellation leaves in float32.

  const int64_t count = tensor.element_count();
  int64_t stride = count;
  for (const int64_t size : count > 0 ? tensor.sizes() : Ints()) {
    stride /= size;
    if (size == 1 || count / size < kLeastElements) continue;
    std::vector<double> shares(size);
    Ints counts(size);
    int64_t index = 0;
    ForEachMagnitude(tensor, [&](double magnitude) {
      const int64_t slice = index++ / stride % size;
      if (!(magnitude > 0 && magnitude <= largest)) return;
      shares[slice] = std::max(shares[slice], magnitude / largest);
      ++counts[slice];
    });
    for (int64_t slice = 0; slice < size; ++slice) {
      double& share = shares[slice];
      share = counts[slice] >= kLeastElements && share > kNoise ? std::min(1.0, HeadroomAt(share) * share) : 1;
    }
    if (std::ranges::min(shares) < 1) axes_.push_back({stride, std::move(shares)});
  }
}

double OwnRanges::ShareAt(int64_t index) const {
  double share = 1;
  for (const auto& [stride, shares] : axes_) share = std::min(share, shares[index / stride % std::ssize(shares)]);
  return share;
}

}  // namespace opexpand::inline internal
