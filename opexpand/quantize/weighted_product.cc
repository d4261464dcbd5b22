#include "opexpand/quantize/weighted_product.h"

#include <algorithm>

#include "opexpand/infer/window.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// Where one row is read: the element of channel c under tap t is at start[c * channel_stride + offsets[t]].
struct RowPlace {
  const float* start;
  int64_t channel_stride;
  Ints offsets;  // Negative in the padding.
};

class InputRows {
 public:
  InputRows(const WeightedProduct& product, const Tensor& input) : product_(product), input_(input) {
    if (!product.node.op.Is(kConvolves)) return;
    const Ints& sizes = product.weights.sizes();
    window_ = Window::Of(product.node.op, Ints(sizes.begin() + 2, sizes.end()));
    spatial_.assign(input.sizes().begin() + 2, input.sizes().end());
    pads_ = window_.PadsFor(spatial_);
    for (int64_t axis = 0; axis < window_.rank(); ++axis)
      places_.push_back(window_.OutputSize(axis, spatial_[axis]).size());
  }

  int64_t count() const {
    return spatial_.empty() ? input_.element_count() / product_.depth : input_.sizes()[0] * ElementCount(places_);
  }

  RowPlace At(int64_t row) const {
    if (spatial_.empty()) return {input_.data<float>() + row * product_.depth, 1, {0}};
    const int64_t plane = ElementCount(spatial_);
    const Ints strides = DenseStrides(spatial_);
    RowPlace place = {input_.data<float>() + row / ElementCount(places_) * input_.sizes()[1] * plane, plane,
                      Ints(product_.taps)};
    for (int64_t tap = 0; tap < product_.taps; ++tap) {
      int64_t& offset = place.offsets[tap];
      for (int64_t axis = window_.rank() - 1, rest = row, taps = tap; axis >= 0 && offset >= 0; --axis) {
        const int64_t at = rest % places_[axis] * window_.strides[axis] +
                           taps % window_.kernel[axis] * window_.dilations[axis] - pads_[axis];
        offset = at < 0 || at >= spatial_[axis] ? -1 : offset + at * strides[axis];
        rest /= places_[axis];
        taps /= window_.kernel[axis];
      }
    }
    return place;
  }

 private:
  const WeightedProduct& product_;
  const Tensor& input_;
  Window window_;
  Ints spatial_;
  Ints pads_;
  Ints places_;
};

}  // namespace

std::optional<WeightedProduct> WeightedProduct::Of(const Graph& graph, const Node& node) {
  const Operation& op = node.op;
  if (!op.Is(kConvolves) && !op.Is(kMultipliesMatrices)) return std::nullopt;
  const Call call = graph.CallOf(node);
  const Tensor& weights = call.Input(1).constant;
  if (weights.dtype() != DType::kFloat32 || weights.element_count() == 0 || call.Input(0).constant) return std::nullopt;
  const auto is_one = [&](const char* factor) { return !op.HasAttr(factor) || op.Float(factor) == 1; };
  if (op.Is(kMultipliesMatrices) &&
      (weights.rank() != 2 || op.IntOr("transA", 0) != 0 || !is_one("alpha") || !is_one("beta")))
    return std::nullopt;
  WeightedProduct product = {.node = node,
                             .weights = weights,
                             .groups = op.IntOr("group", 1),
                             .weights_axis = op.Is(kConvolves) || op.IntOr("transB", 0) != 0 ? 0 : 1};
  const int64_t all = weights.sizes()[product.weights_axis];
  product.channels = all / product.groups;
  product.depth = weights.element_count() / all;
  if (op.Is(kConvolves)) product.taps = product.depth / weights.sizes()[1];
  if (!call.Has(2)) return product;
  const Tensor& bias = call.Input(2).constant;
  if (!bias || bias.element_count() != all || (bias.rank() > 0 && bias.sizes().back() != all)) return std::nullopt;
  product.bias = bias.Reshaped({all});
  return product;
}

Tensor WeightedProduct::Rows(const Batch& inputs, int64_t most) const {
  std::vector<RowPlace> places;
  for (size_t sample = 0; sample < inputs.size(); ++sample) {
    const InputRows rows(*this, inputs[sample]);
    const int64_t all = rows.count();
    const int64_t count = std::min(all, std::max<int64_t>(1, most / std::ssize(inputs)));
    // An even stride might keep to one column of the images.
    for (int64_t i = 0; i < count; ++i)
      places.push_back(rows.At(i * all / count + (i * 7919 + static_cast<int64_t>(sample) * 104729) % (all / count)));
  }
  const int64_t count = std::ssize(places);
  Tensor matrix = Tensor::Allocate(DType::kFloat32, {groups, depth, count});
  auto* numbers = matrix.mutable_data<float>();
  constexpr int64_t kTile = 16;
  ParallelFor((count + kTile - 1) / kTile, kTile * groups * depth * 4, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kTile; first < end * kTile; first += kTile) {
      for (int64_t line = 0; line < groups * depth; ++line) {
        const int64_t channel = line / taps;
        const int64_t tap = line % taps;
        for (int64_t row = first; row < std::min(first + kTile, count); ++row) {
          const auto& [start, channel_stride, offsets] = places[row];
          numbers[line * count + row] = offsets[tap] < 0 ? 0 : start[channel * channel_stride + offsets[tap]];
        }
      }
    }
  });
  return matrix;
}

ChannelSizes ChannelSizesOf(const Batch& batch, int64_t axis) {
  const int64_t channels = batch[0].sizes()[axis];
  ChannelSizes sizes = {std::vector<float>(channels), std::vector<float>(channels)};
  float count = 0;
  for (const Tensor& tensor : batch) {
    count += static_cast<float>(tensor.element_count()) / static_cast<float>(channels);
    ForEachChannelRun(tensor, axis, [&](int64_t channel, const float* numbers, int64_t run) {
      float largest = sizes.largest[channel];
      float squares = 0;
#pragma omp simd reduction(max : largest) reduction(+ : squares)
      for (int64_t i = 0; i < run; ++i) {
        largest = std::abs(numbers[i]) > largest ? std::abs(numbers[i]) : largest;
        squares += numbers[i] * numbers[i];
      }
      sizes.largest[channel] = largest;
      sizes.mean_square[channel] += squares;
    });
    if (&tensor == &batch[(batch.size() - 1) / 2]) sizes.largest_at_first = sizes.largest;
  }
  for (float& sum : sizes.mean_square) sum /= std::max(count, 1.0F);
  return sizes;
}

}  // namespace opexpand::inline internal
