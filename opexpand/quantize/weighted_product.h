// A convolution or a product with constant weights, seen as matrices.
#pragma once

#include "opexpand/ir/graph.h"
#include "opexpand/quantize/grid.h"

namespace opexpand::inline internal {

// For each group, the results are the rows of its input times a matrix of `depth` by `channels`.
struct WeightedProduct {
  // Nullopt for any other node, and for one that also scales or transposes its input.
  static std::optional<WeightedProduct> Of(const Graph& graph, const Node& node);

  const Node& node;
  Tensor weights;
  Tensor bias;  // A vector, or none.
  int64_t groups = 1;
  int64_t channels = 0;
  int64_t depth = 0;
  int64_t taps = 1;          // The elements of a row that come from one channel of the input.
  int64_t weights_axis = 0;  // Of the channels.

  bool takes_bias() const { return node.op.signature().InputAt(2) != nullptr; }
  int64_t all_channels() const { return groups * channels; }
  // Of the input and the result.
  int64_t ChannelAxis(int64_t rank) const { return node.op.Is(OpTrait::kConvolves) ? 1 : rank - 1; }
  // In the weights; the channel counts over all groups.
  int64_t IndexOf(int64_t channel, int64_t place) const {
    return weights_axis == 0 ? channel * depth + place : place * channels + channel;
  }
  int64_t InputChannelOf(int64_t channel, int64_t place) const { return (channel / channels * depth + place) / taps; }

  // At most that many rows, evenly spread and the same for any inputs of those shapes: [groups, depth, rows].
  Tensor Rows(const Batch& inputs, int64_t most) const;
};

// Calls visit(channel, numbers, count) for each run of a float32 tensor's elements that are of one channel.
template <class Visit>
void ForEachChannelRun(const Tensor& tensor, int64_t axis, const Visit& visit) {
  const int64_t channels = tensor.sizes()[axis];
  const int64_t run = ElementCount(std::span(tensor.sizes()).subspan(axis + 1));
  float* numbers = Tensor(tensor).mutable_data<float>();
  for (int64_t start = 0, channel = 0, count = tensor.element_count(); start < count; start += run) {
    visit(channel, numbers + start, run);
    if (++channel == channels) channel = 0;
  }
}

struct ChannelSizes {
  std::vector<float> largest;
  std::vector<float> mean_square;
  std::vector<float> largest_at_first;  // On the first half of the samples.
};

ChannelSizes ChannelSizesOf(const Batch& batch, int64_t axis);

}  // namespace opexpand::inline internal
