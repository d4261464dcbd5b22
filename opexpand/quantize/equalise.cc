#include "opexpand/quantize/equalise.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "opexpand/analysis/unfolding.h"
#include "opexpand/ir/order.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/scaling.h"
#include "opexpand/quantize/precedent.h"
#include "opexpand/quantize/weighted_product.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;
using Scales = std::vector<float>;

// Values through which a scale for each channel carries, from the nodes that give it to those that take it back.
struct Stretch {
  std::vector<NodeId> sources;  // With none, a Mul is put before its one sink.
  int64_t channels = 0;
  std::map<ValueId, int64_t> axes;                 // Of the channels, for each value.
  std::vector<NodeId> sinks;                       // Weighted products.
  std::vector<std::pair<NodeId, size_t>> addends;  // Constants that are added on the way.
  std::set<std::pair<NodeId, ValueId>> others;     // Readers that need a value as it was.
};

std::optional<int64_t> AxisAfter(const Call& call, size_t input, int64_t axis) {
  const Operation& op = call.op;
  if (!call.HasOutput(0) || call.HasOutput(1) || !call.Output(0).shape.has_rank()) return std::nullopt;
  const Shape& from = call.Input(input).shape;
  const Shape& to = call.Output(0).shape;
  const bool keeps_axes = to.rank() == from.rank() && ProvablyEqual(to[axis], from[axis]);
  if (op.Is(kMultiplies)) return keeps_axes && !IsSquare(call) ? std::optional(axis) : std::nullopt;
  if (op.Is(kAdds) && call.inputs.size() == 2 && call.Input(1 - input).constant &&
      call.Input(1 - input).constant.element_count() == 1) {
    return keeps_axes ? std::optional(axis) : std::nullopt;
  }
  if (input != 0 || DegreeOf(call) != 1) return std::nullopt;
  if (op.Is(kPermutesAxes) && op.HasAttr("perm"))
    return std::ranges::find(op.IntList("perm"), axis) - op.IntList("perm").begin();
  const auto rest = [](const Shape& shape, int64_t first) {
    return Shape(Dims(shape.dims().begin() + first, shape.dims().end())).element_count();
  };
  for (int64_t place = 0; op.Is(kOnlyReshapes) && place < to.rank(); ++place) {
    if (ProvablyEqual(to[place], from[axis]) && ProvablyEqual(rest(to, place), rest(from, axis))) return place;
  }
  const bool acts_within =
      (op.Is(kElementwise) && call.inputs.size() == 1) || (op.Is(kPools) && axis == 1) || op.Is(kReduces);
  return keeps_axes && acts_within ? std::optional(axis) : std::nullopt;
}

class StretchFinder {
 public:
  explicit StretchFinder(const Graph& graph) : graph_(graph), readers_(Readers(graph)) {}

  // With `has_floats`, what comes before a product of matrices is computed in floats, where one more Mul loses nothing.
  std::vector<Stretch> Run(bool has_floats) {
    std::vector<Stretch> stretches;
    std::set<ValueId> taken;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      std::optional<Stretch> stretch = From(id);
      if (!stretch ||
          std::ranges::any_of(stretch->axes, [&](const auto& entry) { return taken.contains(entry.first); }))
        continue;
      for (const auto& [value, axis] : stretch->axes) taken.insert(value);
      stretches.push_back(*std::move(stretch));
    }
    for (NodeId id = 0; has_floats && id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      const std::optional<WeightedProduct> product =
          node.op.Is(kMultipliesMatrices) ? WeightedProduct::Of(graph_, node) : std::nullopt;
      const Shape shape = product ? graph_.value(node.inputs[0]).abstract.shape : Shape();
      if (product && shape.has_rank() && !taken.contains(node.inputs[0]))
        stretches.push_back({{}, product->depth, {{node.inputs[0], shape.rank() - 1}}, {id}});
    }
    return stretches;
  }

 private:
  static bool IsAffineNorm(const Call& call) {
    const Shape& shape = call.Output(0).shape;
    const auto is_vector = [&](size_t i) {
      return call.Input(i).constant && Shape::OfSizes(call.Input(i).constant.sizes()) == Shape(Dims{shape[-1]});
    };
    return call.op.Is(kAlongLastAxes) && shape.rank() > 0 && call.Has(1) && is_vector(1) &&
           (!call.Has(2) || is_vector(2));
  }

  bool IsSource(const Node& node, int64_t axis) const {
    const Call call = graph_.CallOf(node);
    const int64_t rank = call.Output(0).shape.rank();
    const std::optional<WeightedProduct> product = WeightedProduct::Of(graph_, node);
    return product ? product->ChannelAxis(rank) == axis : IsAffineNorm(call) && axis == rank - 1;
  }

  std::optional<Stretch> From(NodeId id) const {
    const Node& node = graph_.node(id);
    const Call call = graph_.CallOf(node);
    if (!call.HasOutput(0) || call.Output(0).dtype != DType::kFloat32 || !call.Output(0).shape.has_rank())
      return std::nullopt;
    const Shape& shape = call.Output(0).shape;
    const int64_t axis = node.op.Is(kConvolves) ? 1 : shape.rank() - 1;
    if (!IsSource(node, axis) || shape[axis].min() < 2) return std::nullopt;
    Stretch stretch = {.channels = shape[axis].size()};
    if (!Reach(node.outputs[0], axis, stretch) || stretch.sinks.empty()) return std::nullopt;
    // Elsewhere, the op that undoes the scales would round more than they save.
    const auto is_gate = [&](const auto& other) {
      return graph_.node(other.first).op.Is(kBounded) && graph_.node(other.first).op.Is(kElementwise);
    };
    return IsAffineNorm(call) || std::ranges::all_of(stretch.others, is_gate) ? std::optional(stretch) : std::nullopt;
  }

  // Takes in a value with what gives it, back to a source. False if that can't be.
  bool Reach(ValueId value, int64_t axis, Stretch& stretch) const {
    if (stretch.axes.contains(value)) return true;
    const NodeId id = graph_.value(value).producer;
    if (id == kNoNode || graph_.node(id).outputs[0] != value) return false;
    const Node& node = graph_.node(id);
    if (IsSource(node, axis)) {
      stretch.sources.push_back(id);
      stretch.axes.emplace(value, axis);
      return Follow(value, stretch);
    }
    const Call call = graph_.CallOf(node);
    const bool carries = node.op.Is(kElementwise) && (IsSumOfEquals(call) || AxisAfter(call, 0, axis) == axis);
    return carries && Reach(node.inputs[0], axis, stretch) && stretch.axes.contains(value);
  }

  static bool IsSumOfEquals(const Call& call) {
    const auto is_whole = [&](const Abstract* input) {
      return !input->constant && ProvablyEqual(input->shape, call.Output(0).shape);
    };
    return call.op.Is(kAdds) && std::ranges::all_of(call.inputs, is_whole);
  }

  bool Follow(ValueId value, Stretch& stretch) const {
    const int64_t axis = stretch.axes.at(value);
    for (const NodeId reader : readers_[value]) {
      if (reader == kNoNode || graph_.node(reader).op.HasSubgraphs()) return false;
      const Node& node = graph_.node(reader);
      if (node.op.Is(kReadsOnlyShape)) continue;
      const size_t input = std::ranges::find(node.inputs, value) - node.inputs.begin();
      const std::optional<WeightedProduct> product = WeightedProduct::Of(graph_, node);
      if (product && product->ChannelAxis(graph_.value(value).abstract.shape.rank()) == axis) {
        stretch.sinks.push_back(reader);
      } else if (IsSumOfEquals(graph_.CallOf(node)) && !IsAffineNorm(graph_.CallOf(graph_.node(stretch.sources[0])))) {
        if (!stretch.axes.emplace(node.outputs[0], axis).second) continue;
        const auto reaches = [&](ValueId term) { return Reach(term, axis, stretch); };
        if (!std::ranges::all_of(node.inputs, reaches) || !Follow(node.outputs[0], stretch)) return false;
      } else if (const std::optional<int64_t> next = AxisAfter(graph_.CallOf(node), input, axis)) {
        if (node.op.Is(kAdds) && node.inputs.size() == 2) stretch.addends.emplace_back(reader, 1 - input);
        // Two of its values that are multiplied would carry the scale twice.
        if (!stretch.axes.emplace(node.outputs[0], *next).second || !Follow(node.outputs[0], stretch)) return false;
      } else {
        stretch.others.emplace(reader, value);
      }
    }
    return true;
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
};

// Of a product's results, from rounding its input and its weights once the input's channels are divided by `scales`.
double NoiseOf(const WeightedProduct& product, const ChannelSizes& sizes, const Scales& scales, double activation_steps,
               double weight_steps) {
  double range = 0;
  for (size_t c = 0; c < scales.size(); ++c) range = std::max<double>(range, sizes.largest[c] / scales[c]);
  constexpr int64_t kMostChannels = 128;
  const int64_t stride = product.groups > 1 ? 1 : product.channels / kMostChannels + 1;
  const float* weights = product.weights.data<float>();
  double noise = 0;
  for (int64_t channel = 0; channel < product.all_channels(); channel += stride) {
    double largest = 0;
    double squares = 0;
    double signal = 0;
    for (int64_t place = 0; place < product.depth; ++place) {
      const int64_t c = product.InputChannelOf(channel, place);
      const double weight = weights[product.IndexOf(channel, place)] * scales[c];
      largest = std::max(largest, std::abs(weight));
      squares += weight * weight;
      signal += sizes.mean_square[c] / (scales[c] * scales[c]);
    }
    noise += squares * std::pow(range / activation_steps, 2) + signal * std::pow(largest / weight_steps, 2);
  }
  return noise * static_cast<double>(stride);
}

class Equaliser {
 public:
  Equaliser(Graph& graph, const OpRegistry& ops) : graph_(graph), ops_(ops) {}

  void Divide(const Stretch& stretch, const Scales& scales) {
    if (stretch.sources.empty()) return DivideBefore(stretch, scales);
    for (const NodeId id : stretch.sources) {
      Node& source = graph_.node(id);
      const std::optional<WeightedProduct> product = WeightedProduct::Of(graph_, source);
      DivideConstant(source.inputs[1], product ? product->weights_axis : 0, scales);
      if (source.inputs.size() > 2 && source.inputs[2] != kNoValue)
        DivideConstant(source.inputs[2], ConstantAt(source.inputs[2]).rank() - 1, scales);
    }
    for (const auto& [id, place] : stretch.addends) {
      Node& sum = graph_.node(id);
      Scales addends = scales;
      for (float& addend : addends) addend = static_cast<float>(ConstantAt(sum.inputs[place]).DoubleAt(0)) / addend;
      sum.inputs[place] = AlongChannels(addends, sum.outputs[0], stretch);
    }
    for (const NodeId id : stretch.sinks) MultiplyInputChannels(graph_.node(id), scales);
    std::map<ValueId, ValueId> restored;
    for (const auto& [reader, value] : stretch.others) {
      const auto [entry, added] = restored.try_emplace(value);
      if (added) {
        entry->second = graph_.AddValue({graph_.value(value).name, graph_.value(value).abstract});
        graph_.AddNode({Operation(ops_.Get("Mul")),
                        {value, AlongChannels(scales, value, stretch)},
                        {},
                        {entry->second},
                        graph_.value(value).name + "/restore"});
      }
      std::ranges::replace(graph_.node(reader).inputs, value, entry->second);
    }
    for (const auto& [value, axis] : stretch.axes) {
      Node& producer = graph_.node(graph_.value(value).producer);
      producer.name = graph_.Label(producer);
      graph_.value(value).name += "/equalised";
    }
  }

 private:
  void DivideBefore(const Stretch& stretch, Scales scales) {
    Node& sink = graph_.node(stretch.sinks[0]);
    MultiplyInputChannels(sink, scales);
    for (float& scale : scales) scale = 1 / scale;
    const ValueId value = sink.inputs[0];
    sink.inputs[0] = graph_.AddValue({graph_.value(value).name + "/equalised", graph_.value(value).abstract});
    graph_.AddNode({Operation(ops_.Get("Mul")),
                    {value, AlongChannels(scales, value, stretch)},
                    {},
                    {sink.inputs[0]},
                    graph_.Label(sink) + "/equalise"});
  }

  const Tensor& ConstantAt(ValueId id) const { return graph_.value(id).abstract.constant; }

  ValueId AlongChannels(const Scales& numbers, ValueId like, const Stretch& stretch) {
    Ints sizes(graph_.value(like).abstract.shape.rank(), 1);
    sizes[stretch.axes.at(like)] = stretch.channels;
    return graph_.AddConstant(Tensor::FromDoubles(DType::kFloat32, sizes, {numbers.begin(), numbers.end()}));
  }

  void DivideConstant(ValueId& id, int64_t axis, const Scales& scales) {
    Tensor divided = Tensor::Allocate(DType::kFloat32, ConstantAt(id).sizes());
    const float* from = ConstantAt(id).data<float>();
    ForEachChannelRun(divided, axis, [&](int64_t channel, float* to, int64_t count) {
      for (int64_t i = 0; i < count; ++i) to[i] = *from++ / scales[channel];
    });
    Replace(id, std::move(divided));
  }

  void MultiplyInputChannels(Node& node, const Scales& scales) {
    const std::optional<WeightedProduct> product = WeightedProduct::Of(graph_, node);
    if (!product) return;
    Tensor weights = Tensor::Allocate(DType::kFloat32, product->weights.sizes());
    for (int64_t channel = 0; channel < product->all_channels(); ++channel) {
      for (int64_t place = 0; place < product->depth; ++place) {
        const int64_t index = product->IndexOf(channel, place);
        weights.mutable_data<float>()[index] =
            product->weights.data<float>()[index] * scales[product->InputChannelOf(channel, place)];
      }
    }
    Replace(node.inputs[1], std::move(weights));
  }

  // Other nodes may read the old one.
  void Replace(ValueId& id, Tensor constant) { id = graph_.AddConstant(std::move(constant), graph_.value(id).name); }

  Graph& graph_;
  const OpRegistry& ops_;
};

std::vector<Tensor> WeightsAfter(const Graph& graph, const Stretch& stretch) {
  std::vector<Tensor> weights;
  weights.reserve(stretch.sinks.size());
  for (const NodeId sink : stretch.sinks) weights.push_back(graph.value(graph.node(sink).inputs[1]).abstract.constant);
  return weights;
}

// A power of the channels' sizes; empty if none helps. The sizes are those on half the samples, and the noise is that
// on all: a channel that was quiet may not stay so, and then the ranges that are calibrated later show it too.
Scales ScalesFor(const Graph& graph, const Stretch& stretch, const std::map<ValueId, ChannelSizes>& sizes,
                 double activation_steps, double weight_steps) {
  Scales largest(stretch.channels);
  for (const NodeId sink : stretch.sinks) {
    std::ranges::transform(largest, sizes.at(graph.node(sink).inputs[0]).largest_at_first, largest.begin(),
                           [](float a, float b) { return std::max(a, b); });
  }
  Scales sorted = largest;
  std::ranges::sort(sorted);
  const float usual = std::max(sorted[sorted.size() / 2], sorted.back() * 0x1p-6F);
  if (!(usual > 0 && std::isfinite(sorted.back()))) return {};
  const auto noise_with = [&](const Scales& scales) {
    double noise = 0;
    for (const NodeId sink : stretch.sinks) {
      const Node& node = graph.node(sink);
      if (const auto product = WeightedProduct::Of(graph, node))
        noise += NoiseOf(*product, sizes.at(node.inputs[0]), scales, activation_steps, weight_steps);
    }
    return noise;
  };
  Scales best;
  double least = 0.7 * noise_with(Scales(stretch.channels, 1));
  for (const auto& [power, room] :
       {std::pair(0.5F, 1.0F), {0.5F, 0.25F}, {1.0F, 1.0F}, {0.75F, 0.25F}, {1.0F, 0.25F}, {1.0F, 0.06F}}) {
    Scales scales = largest;
    // In steps of 1/255, so that the op which undoes them has exact codes.
    for (float& scale : scales)
      scale = std::ceil(255 * std::pow((scale + room * usual) / (sorted.back() + room * usual), power)) / 255;
    if (const double noise = noise_with(scales); noise < 0.9 * least) std::tie(best, least) = std::pair(scales, noise);
  }
  return best;
}

}  // namespace

bool EqualiseChannels(Model& model, std::span<const Sample> samples, const QuantizationScheme& scheme, int bits,
                      const Legality& legality, const Lab& lab) {
  Graph& graph = model.graph;
  std::vector<Stretch> stretches = StretchFinder(graph).Run(!scheme.every_op);
  const Operation multiply(lab.context.ops.Get("Mul"));
  std::erase_if(stretches, [&](const Stretch& stretch) {
    return std::ranges::any_of(stretch.others, [&](const auto& other) {
      const Abstract& value = graph.value(other.second).abstract;
      Ints sizes(value.shape.rank(), 1);
      sizes[stretch.axes.at(other.second)] = stretch.channels;
      const Abstract scales = Abstract::Of(Tensor::FromDoubles(DType::kFloat32, sizes, {1}));
      return legality({multiply, {&value, &scales}, {}, {&value}}).has_value();
    });
  });
  if (stretches.empty()) return false;
  std::map<ValueId, int64_t> axes;
  for (const Stretch& stretch : stretches) {
    for (const NodeId sink : stretch.sinks) axes.insert(*stretch.axes.find(graph.node(sink).inputs[0]));
  }
  std::map<ValueId, ChannelSizes> sizes;
  ForEachBatch(model, samples, lab, [&](ValueId id, const Batch& batch) {
    if (axes.contains(id)) sizes[id] = ChannelSizesOf(batch, axes[id]);
  });

  // Error feedback takes back about half of a weight's rounding.
  const double weight_steps = 2 * static_cast<double>(scheme.largest_weight);
  Equaliser equaliser(graph, lab.context.ops);
  bool changed = false;
  // From the last on, so that a product's results are weighed as the scales after it leave them.
  for (auto stretch = stretches.rbegin(); stretch != stretches.rend(); ++stretch) {
    const auto own = [&] { return ScalesFor(graph, *stretch, sizes, std::ldexp(1, bits - 1), weight_steps); };
    const Scales scales =
        lab.precedent != nullptr ? lab.precedent->ScalesBefore(WeightsAfter(graph, *stretch), own) : own();
    if (!scales.empty()) equaliser.Divide(*stretch, scales);
    changed |= !scales.empty();
  }
  graph = RemoveDeadNodes(SortTopologically(std::move(graph)));
  return changed;
}

}  // namespace opexpand::inline internal
