#include "opexpand/quantize/loud_channels.h"

#include <algorithm>
#include <array>
#include <set>

#include "opexpand/ir/readers.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/quantize/weighted_product.h"

namespace opexpand::inline internal {

namespace {

// A product, functions of one number, and a product that is all that reads them.
struct Passage {
  NodeId first;
  std::vector<NodeId> functions;
  NodeId last;
};

bool IsDenseProduct(const Graph& graph, const Node& node) {
  const std::optional<WeightedProduct> product = WeightedProduct::Of(graph, node);
  return product && product->groups == 1 && product->takes_bias();
}

std::optional<Passage> PassageFrom(const Graph& graph, const std::vector<std::vector<NodeId>>& readers, NodeId first) {
  if (!IsDenseProduct(graph, graph.node(first))) return std::nullopt;
  const ValueId start = graph.node(first).outputs[0];
  Passage passage = {first};
  for (ValueId value = start; readers[value].size() == 1 && readers[value][0] != kNoNode;
       value = graph.node(passage.last).outputs[0]) {
    passage.last = readers[value][0];
    const Node& node = graph.node(passage.last);
    if (IsDenseProduct(graph, node) &&
        ProvablyEqual(graph.value(value).abstract.shape, graph.value(start).abstract.shape))
      return passage;
    if (node.op.Is(OpTrait::kOnlyReshapes)) continue;
    if (!node.op.Is(OpTrait::kElementwise) || node.inputs.size() != 1) break;
    passage.functions.push_back(passage.last);
  }
  return std::nullopt;
}

// The quiet channels and the loud ones; none of the latter unless they are far larger.
std::array<Ints, 2> Divided(const std::vector<float>& largest) {
  constexpr float kFarLarger = 2.5F;
  std::vector<float> sorted = largest;
  std::ranges::sort(sorted);
  const float limit = sorted[sorted.size() * 15 / 16];
  std::array<Ints, 2> parts;
  for (int64_t channel = 0; channel < std::ssize(largest); ++channel) {
    parts[largest[channel] > limit && sorted.back() > kFarLarger * limit ? 1 : 0].push_back(channel);
  }
  return parts;
}

Value Part(LazyPatch& patch, const Passage& passage, const Ints& channels, bool has_last_bias) {
  Emitter& e = patch.e;
  const Graph& graph = patch.graph();
  const Value picked = e.List(channels);
  const auto emit = [&](const Node& node, const Values& inputs) {
    return e.Emit(node.op.name(), inputs, node.op.attributes());
  };
  const auto channels_axis = [&](const Node& node) {
    return node.op.Is(OpTrait::kConvolves) || node.op.Flag("transB") ? 0 : 1;
  };
  const Node& first = graph.node(passage.first);
  const Value bias = patch.Read(InputOr(first, 2));
  Value x =
      emit(first, {patch.Read(first.inputs[0]), e.Gather(patch.Read(first.inputs[1]), picked, channels_axis(first)),
                   bias.present() ? e.Gather(bias, picked, -1) : bias});
  for (const NodeId id : passage.functions) x = emit(graph.node(id), x);
  const Node& last = graph.node(passage.last);
  return emit(last, {x, e.Gather(patch.Read(last.inputs[1]), picked, 1 - channels_axis(last)),
                     has_last_bias ? patch.Read(InputOr(last, 2)) : Value()});
}

}  // namespace

bool SeparateLoudChannels(Model& model, std::span<const Sample> samples, const Legality& legality, const Lab& lab) {
  const Graph& graph = model.graph;
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  std::map<ValueId, Passage> passages;  // By what the last product reads.
  std::set<NodeId> taken;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const std::optional<Passage> passage = taken.contains(id) ? std::nullopt : PassageFrom(graph, readers, id);
    if (!passage || passage->functions.empty()) continue;
    taken.insert(passage->last);
    passages.emplace(graph.node(passage->last).inputs[0], *passage);
  }
  if (passages.empty()) return false;

  Rewriter rewriter(graph, lab.context);
  ForEachBatch(model, samples, lab, [&](ValueId id, const Batch& batch) {
    const auto found = passages.find(id);
    if (found == passages.end()) return;
    const std::array<Ints, 2> parts = Divided(ChannelSizesOf(batch, 1).largest);
    if (parts[1].empty()) return;
    const auto build = [&](LazyPatch& patch) {
      return Part(patch, found->second, parts[0], true) + Part(patch, found->second, parts[1], false);
    };
    LazyPatch::TryReplace(rewriter, found->second.last, "loud-channels", build, legality);
  });
  const bool changed = rewriter.changed();
  model.graph = std::move(rewriter).Finish();
  return changed;
}

}  // namespace opexpand::inline internal
