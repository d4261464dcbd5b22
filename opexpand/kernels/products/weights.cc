#include "opexpand/kernels/products/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "opexpand/ir/fork_safety.h"
#include "opexpand/kernels/products/balance.h"
#include "opexpand/kernels/products/plane.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/huge_pages.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::products {
namespace {

// Calls take(group, panel, rows) with each panel's filters side by side, in a row for each channel and tap.
template <class Take>
void ForEachPanel(const Tensor& weights, int64_t groups, int64_t width, const Take& take) {
  const int64_t filters = weights.sizes()[0] / groups;
  const int64_t depth = weights.element_count() / weights.sizes()[0];
  const int64_t panels = DivideUp(filters, width);
  ParallelFor(groups * panels, depth * width * 16, [&](int64_t begin, int64_t end) {
    std::vector<float> rows(depth * width);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % panels * width;
      CopyPanel(weights.data<std::byte>() + (i / panels * filters + first) * depth * kWordBytes, kWordBytes,
                depth * kWordBytes, depth, std::min(width, filters - first), rows.data(), width);
      take(i / panels, i % panels, rows.data());
    }
  });
}

PackedMatrix Pack(const Tensor& weights, int64_t groups, bool is_depthwise) {
  const int64_t filters = weights.sizes()[0];
  const int64_t channels = weights.sizes()[1];
  const int64_t taps = weights.element_count() / filters / channels;
  if (is_depthwise) {
    PackedMatrix packed = {.storage = Tensor::Allocate(DType::kFloat32, {taps, channels, filters})};
    StridedCopy(kWordBytes, {taps, channels, filters}, {1, taps, channels * taps}, {channels * filters, filters, 1})(
        weights.data(), packed.storage.mutable_data());
    return packed;
  }
  const int64_t width = PanelWidth(groups, taps * channels, filters / groups);
  const int64_t panels = DivideUp(filters / groups, width);
  const int64_t balance_bytes = BalanceBytes(groups, taps * channels, filters);
  PackedMatrix packed = AllocatePanels(groups, taps * channels, filters / groups, width, balance_bytes);
  ForEachPanel(weights, groups, width, [&](int64_t group, int64_t panel, const float* rows) {
    float* const to = packed.storage.mutable_data<float>() + (group * panels + panel) * taps * channels * width;
    for (int64_t tap = 0; tap < taps; ++tap) {
      CopyPanel(reinterpret_cast<const std::byte*>(rows + tap * width), taps * width * kWordBytes, kWordBytes, channels,
                width, to + tap * channels * width, width);
    }
  });
  if (balance_bytes > 0) TryToBalance(packed, taps * channels, filters);
  return packed;
}

}  // namespace

bool IsDepthwise(const Ints& weights, int64_t groups) {
  return groups > 1 && weights[0] == groups * weights[1] && CurrentVectorUnit().lanes % weights[1] == 0 &&
         weights.size() <= 2 + Plane::kMostAxes;
}

Filters::Filters(const Tensor& weights, int64_t groups)
    : sizes_(weights.sizes()),
      groups_(groups),
      is_depthwise_(IsDepthwise(sizes_, groups)),
      packed_(Pack(weights, groups, is_depthwise_)) {
  for (size_t at = 0; are_whole_numbers_ && at < weights.bytes().size(); at += sizeof(float)) {
    float weight = 0;
    std::memcpy(&weight, &weights.bytes()[at], sizeof(float));
    are_whole_numbers_ = weight == std::floor(weight);
  }
}

Tensor Filters::Unpacked() const {
  Tensor weights = AllocateBriefly(DType::kFloat32, sizes_);
  const int64_t channels = sizes_[1];
  const int64_t taps = weights.element_count() / sizes_[0] / channels;
  if (is_depthwise_) {
    StridedCopy(kWordBytes, {sizes_[0], channels, taps}, {1, sizes_[0], channels * sizes_[0]},
                {channels * taps, taps, 1})(packed_.storage.data(), weights.mutable_data());
    return weights;
  }
  const int64_t filters = sizes_[0] / groups_;
  const int64_t width = packed_.panels.row_bytes / kWordBytes;
  const int64_t panels = DivideUp(filters, width);
  ParallelFor(groups_ * panels, 4 * packed_.panels.panel_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % panels * width;
      StridedCopy(kWordBytes, {std::min(width, filters - first), channels, taps}, {1, width, channels * width},
                  {channels * taps, taps, 1})(
          packed_.panels.data + i * packed_.panels.panel_bytes,
          weights.mutable_data<float>() + (i / panels * filters + first) * channels * taps);
    }
  });
  return weights;
}

// Packing is not under the lock, since it may wait for other threads, and for the host to look for Ctrl-C.
std::shared_ptr<const Filters> Filters::Cropped(const Ints& first, const Ints& taps) const {
  {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    if (const auto known = cropped_.find({first, taps}); known != cropped_.end()) return known->second;
  }
  Ints sizes = sizes_;
  const Ints strides = DenseStrides(sizes);
  std::ranges::copy(taps, sizes.begin() + 2);
  const int64_t offset = std::inner_product(first.begin(), first.end(), strides.begin() + 2, int64_t{0});
  Tensor part = Tensor::Allocate(DType::kFloat32, sizes);
  StridedCopy(kWordBytes, sizes, strides, DenseStrides(sizes))(Unpacked().data<float>() + offset, part.mutable_data());
  auto cropped = std::make_shared<const Filters>(part, groups_);
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  return cropped_.try_emplace({first, taps}, std::move(cropped)).first->second;
}

}  // namespace opexpand::products
