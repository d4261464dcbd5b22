#include "opexpand/accuracy/layers.h"

#include <algorithm>

#include "opexpand/ir/readers.h"
#include "opexpand/measure/graph_probe.h"

namespace opexpand::inline internal {
namespace {

std::string InletOf(ValueId twin) { return Format("opexpand_original_{}", twin); }

// What read one of the values reads a new input instead.
Model CutOpen(Model model, const ValueIds& values) {
  Graph& graph = model.graph;
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  for (const ValueId id : values) {
    if (std::ranges::count(readers[id], kNoNode) == std::ssize(readers[id])) continue;
    const ValueId inlet = graph.AddInput(InletOf(id), graph.value(id).abstract.type());
    for (const NodeId reader : readers[id]) {
      if (reader == kNoNode) continue;
      std::ranges::replace(graph.node(reader).inputs, id, inlet);
      std::ranges::replace(graph.node(reader).captures, id, inlet);
    }
  }
  return model;
}

}  // namespace

LayerErrors::LayerErrors(const Model& original, const Model& other, const Feeds& sample, const BatchCompiler& on_cpu,
                         const BatchCompiler& compile) {
  const Graph& graph = original.graph;
  const std::vector<Twin> twins =
      FindTwins(graph, on_cpu(Exposing(original, DataValues(graph)))({sample})[0], other.graph,
                on_cpu(Exposing(other, SettledValues(other.graph)))({sample})[0]);
  ValueIds originals;
  ValueIds others;
  std::vector<bool> is_twin(graph.value_count());
  for (const Twin& twin : twins) {
    originals.push_back(twin.original);
    others.push_back(twin.other);
    is_twin[twin.original] = true;
  }
  for (const Twin& twin : twins) {
    const std::vector<NodeId> nodes =
        NodesBehind(graph, {graph.value(twin.original).producer}, [&](ValueId id) { return is_twin[id]; });
    Layer& layer = layers_.emplace_back(twin, graph.value(twin.original).name, "input");
    if (nodes.empty()) continue;
    const auto weighted =
        std::ranges::find_if(nodes, [&](NodeId id) { return graph.node(id).op.Is(OpTrait::kAppliesWeights); });
    const Node& node = graph.node(weighted != nodes.end() ? *weighted : nodes.back());
    std::tie(layer.name, layer.op) = std::pair(graph.Label(node), node.op.name());
  }
  if (twins.empty()) ThrowUnsupported("the two models have no value in common");
  const Model exposed = Exposing(other, others);
  original_ = on_cpu(Exposing(original, originals));
  whole_ = compile(exposed);
  cut_open_ = compile(CutOpen(exposed, others));
}

void LayerErrors::Add(const std::vector<Feeds>& samples) {
  const std::vector<Feeds> expected = original_(samples);
  const auto add = [&](const std::vector<Feeds>& results, Nearness Layer::* nearness) {
    for (size_t sample = 0; sample < samples.size(); ++sample) {
      for (Layer& layer : layers_) {
        const Tensor& wanted = expected[sample].at(ProbedGraph::Key(layer.twin.original));
        const Tensor& got = results[sample].at(ProbedGraph::Key(layer.twin.other));
        if (got.element_count() == wanted.element_count()) (layer.*nearness).Add(got, wanted);
      }
    }
  };
  add(whole_(samples), &Layer::total);
  std::vector<Feeds> inlets = samples;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    for (const Layer& layer : layers_)
      inlets[sample][InletOf(layer.twin.other)] = expected[sample].at(ProbedGraph::Key(layer.twin.original));
  }
  add(cut_open_(inlets), &Layer::own);
}

std::vector<LayerAccuracy> LayerErrors::Ranked() const {
  std::vector<LayerAccuracy> ranked;
  ranked.reserve(layers_.size());
  for (const Layer& layer : layers_)
    ranked.push_back({layer.name, layer.op, std::ssize(ranked), layer.own.snr_db(), layer.total.snr_db()});
  std::ranges::stable_sort(ranked, {}, &LayerAccuracy::own_snr_db);
  return ranked;
}

}  // namespace opexpand::inline internal
