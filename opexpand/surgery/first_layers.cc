#include "opexpand/surgery/first_layers.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

// It pads the normalised image with zeros, which a bias for all places can't tell from the mean.
bool Pads(const Operation& conv) {
  return conv.String("auto_pad").starts_with("SAME") ||
         std::ranges::any_of(conv.IntListOr("pads", {}), [](int64_t pad) { return pad != 0; });
}

bool KeepsEachByte(const PixelSteps& steps, float scale, double offset) {
  constexpr int kLargestByte = 255;
  for (size_t channel = 0; channel < steps.mean.size(); ++channel) {
    for (int byte = 0; byte <= kLargestByte; ++byte) {
      const float value = (static_cast<float>(byte) - static_cast<float>(steps.mean[channel])) /
                          static_cast<float>(steps.std_dev[channel]);
      if (std::clamp<double>(std::nearbyint(value / scale) + offset, 0, kLargestByte) != byte) return false;
    }
  }
  return true;
}

}  // namespace

FirstLayers::FirstLayers(Graph& graph, ValueId input, const ExpanderInfer& infer) : graph_(graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).op.Is(kHoldsConstant)) InferNode(graph, id, infer);
  }
  Follow(input, AxisRange(0, graph.value(input).abstract.shape.rank()), Readers(graph));
}

void FirstLayers::Follow(ValueId value, const Ints& axes, const std::vector<std::vector<NodeId>>& readers) {
  for (const NodeId id : readers[value]) {
    if (id == kNoNode || std::ranges::count(graph_.node(id).Operands(), value) > 1 || graph_.node(id).inputs.empty() ||
        graph_.node(id).inputs[0] != value) {
      has_other_readers_ = true;
      continue;
    }
    const Node& node = graph_.node(id);
    const Ints all = AxisRange(0, std::ssize(axes));
    const Ints order = node.op.Is(kPermutesAxes) ? node.op.IntListOr("perm", Ints(all.rbegin(), all.rend())) : all;
    const bool passes = node.op.Is(kIdentity) || node.op.Is(kPermutesAxes) ||
                        (node.op.Is(kCasts) && node.op.DTypeAttr("to") == DType::kFloat32);
    if (passes && std::ranges::is_permutation(order, all) && node.outputs[0] != kNoValue) {
      Ints moved;
      for (const int64_t axis : order) moved.push_back(axes[axis]);
      Follow(passed_.emplace_back(node.outputs[0]), moved, readers);
    } else if (!node.op.Is(kReadsOnlyShape)) {
      layers_.push_back({id, axes});
    }
  }
}

Tensor FirstLayers::ConstantOf(const Layer& layer, size_t index) const {
  const ValueIds& inputs = graph_.node(layer.node).inputs;
  if (index >= inputs.size() || inputs[index] == kNoValue) return {};
  return graph_.value(PastIdentities(graph_, inputs[index])).abstract.constant;
}

std::optional<FirstLayers::Channels> FirstLayers::channels() const {
  for (const Layer& layer : layers_) {
    const Operation& op = graph_.node(layer.node).op;
    const Tensor weights = ConstantOf(layer, 1);
    if (op.Is(kConvolves) && layer.axes.size() == 4 && weights.rank() == 4) {
      return Channels{layer.axes[1], weights.sizes()[1] * op.IntOr("group", 1)};
    }
  }
  return std::nullopt;
}

// Weights of 16 bits would be rounded once more.
bool FirstLayers::TakesFactors(const Layer& layer, const PixelSteps& steps) const {
  const Node& node = graph_.node(layer.node);
  const Tensor weights = ConstantOf(layer, 1);
  if (!node.op.Is(kConvolves) || weights.dtype() != DType::kFloat32 || weights.rank() != std::ssize(layer.axes)) {
    return false;
  }
  const bool has_bias = node.inputs.size() > 2 && node.inputs[2] != kNoValue;
  const Tensor bias = ConstantOf(layer, 2);
  return layer.axes[1] == steps.channel_axis && weights.sizes()[1] == std::ssize(steps.mean) &&
         weights.element_count() > 0 &&
         (!has_bias || (bias.dtype() == DType::kFloat32 && bias.sizes() == Ints{weights.sizes()[0]}));
}

void FirstLayers::Refit(const Layer& layer, const PixelSteps& steps, bool with_mean) {
  const Tensor weights = ConstantOf(layer, 1);
  const int64_t filters = weights.sizes()[0];
  const int64_t channels = weights.sizes()[1];
  const int64_t window = weights.element_count() / filters / channels;
  const Tensor old_bias = ConstantOf(layer, 2);
  std::vector<double> bias = old_bias ? old_bias.ToDoubles() : std::vector<double>(filters);
  std::vector<double> scaled(weights.element_count());
  for (int64_t i = 0; i < std::ssize(scaled); ++i) {
    const int64_t channel = i / window % channels;
    const int64_t in_frame = steps.bgr ? channels - 1 - channel : channel;
    const double weight = static_cast<float>(weights.DoubleAt(i) / steps.std_dev[channel]);
    scaled[i + (in_frame - channel) * window] = weight;
    bias[i / window / channels] -= weight * steps.mean[channel];
  }
  Node& conv = graph_.node(layer.node);
  const std::string name = graph_.value(conv.inputs[1]).name;
  conv.inputs[1] = graph_.AddConstant(Tensor::FromDoubles(DType::kFloat32, weights.sizes(), scaled), name + "/scaled");
  if (!with_mean) return;
  conv.inputs.resize(3, kNoValue);
  conv.inputs[2] = graph_.AddConstant(Tensor::FromDoubles(DType::kFloat32, {filters}, bias), name + "/bias");
}

// Equal names promise equal values, to `verify` and `compare`.
void FirstLayers::RenamePassed() {
  for (const ValueId id : passed_) graph_.value(id).name += "/of_frame";
}

PixelSteps FirstLayers::FoldIntoWeights(PixelSteps steps) {
  const auto takes_factors = [&](const Layer& layer) { return TakesFactors(layer, steps); };
  if (has_other_readers_ || !std::ranges::all_of(layers_, takes_factors)) return steps;
  const bool with_mean =
      std::ranges::any_of(steps.mean, [](double mean) { return mean != 0; }) &&
      std::ranges::none_of(layers_, [&](const Layer& layer) { return Pads(graph_.node(layer.node).op); });
  for (const Layer& layer : layers_) Refit(layer, steps, with_mean);
  RenamePassed();
  if (with_mean) std::ranges::fill(steps.mean, 0);
  if (steps.bgr) std::ranges::reverse(steps.mean);
  std::ranges::fill(steps.std_dev, 1);
  steps.bgr = false;
  return steps;
}

std::optional<FirstLayers::Grid> FirstLayers::FoldIntoCodes(const PixelSteps& steps) {
  if (steps.frame_type != DType::kUInt8 || has_other_readers_ || layers_.size() != 1) return std::nullopt;
  const Tensor scale = ConstantOf(layers_[0], 1);
  const Tensor zero_point = ConstantOf(layers_[0], 2);
  if (!graph_.node(layers_[0].node).op.Is(kQuantizes) || scale.dtype() != DType::kFloat32 ||
      scale.element_count() != 1 || !DTypeSet{DType::kInt8, DType::kUInt8}.contains(zero_point.dtype()) ||
      zero_point.element_count() != 1) {
    return std::nullopt;
  }
  const double offset = zero_point.DoubleAt(0) - LowestValue(zero_point.dtype());
  if (!KeepsEachByte(steps, static_cast<float>(scale.DoubleAt(0)), offset)) return std::nullopt;
  RenamePassed();
  return Grid{scale.Reshaped({}), Tensor::FromDoubles(DType::kUInt8, {}, {offset})};
}

}  // namespace opexpand::inline internal
